//! What follows the rows in an envelope: `source`, `op` and times. It is most of the envelope, and
//! from one record to the next only its numbers change. So it is parsed once, and then recognised.

use std::ops::Range;

/// A topic that has more trailers than this mostly goes the slow way.
const MOST: usize = 8;
/// Once that many are known, one miss in this many replaces the least used.
const RELEARN_EVERY: u32 = 64;

pub struct Trailers<T> {
    /// The last one used comes first.
    known: Vec<Trailer<T>>,
    misses: u32,
}

struct Trailer<T> {
    /// The text between the numbers that may change.
    pieces: Vec<Box<[u8]>>,
    meaning: T,
}

impl<T> Default for Trailers<T> {
    fn default() -> Self {
        Self { known: Vec::new(), misses: 0 }
    }
}

impl<T> Trailers<T> {
    pub fn recognise(&mut self, text: &str) -> Option<&T> {
        let index = self.known.iter().position(|trailer| trailer.matches(text.as_bytes()))?;
        self.known[..=index].rotate_right(1);
        Some(&self.known[0].meaning)
    }

    /// `names` are the parts of `text` whose digits have a meaning, as in the table `orders_2027`.
    pub fn learn(&mut self, text: &str, names: &[&str], meaning: T) {
        self.misses = self.misses.wrapping_add(1);
        if (self.known.len() == MOST && !self.misses.is_multiple_of(RELEARN_EVERY)) || text.contains("\\u") {
            return;
        }
        let within = |name: &&str| {
            let start = name.as_ptr().addr().checked_sub(text.as_ptr().addr())?;
            Some(start..start + name.len()).filter(|range| range.end <= text.len())
        };
        let Some(names) =
            names.iter().filter(|name| !name.is_empty()).map(within).collect::<Option<Vec<Range<_>>>>()
        else {
            return;
        };
        let mut pieces = vec![Vec::new()];
        for (at, byte) in text.bytes().enumerate() {
            let piece = pieces.last_mut().expect("there is one");
            if !byte.is_ascii_digit() || names.iter().any(|name| name.contains(&at)) {
                piece.push(byte);
            } else if !piece.is_empty() {
                pieces.push(Vec::new());
            }
        }
        self.known.truncate(MOST - 1);
        self.known.insert(0, Trailer { pieces: pieces.into_iter().map(Vec::into).collect(), meaning });
    }
}

impl<T> Trailer<T> {
    fn matches(&self, mut text: &[u8]) -> bool {
        for (index, piece) in self.pieces.iter().enumerate() {
            let digits =
                if index == 0 { 0 } else { text.iter().take_while(|byte| byte.is_ascii_digit()).count() };
            match text[digits..].strip_prefix(&**piece) {
                Some(rest) if index == 0 || digits > 0 => text = rest,
                _ => return false,
            }
        }
        text.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_outside_names_may_differ() {
        let (mut trailers, text) = (Trailers::default(), r#","source":{"lsn":17,"table":"t1"},"op":"c"}"#);
        trailers.learn(text, &[&text[29..31]], ());
        assert!(trailers.recognise(&text.replace("17", "123456")).is_some());
        for other in [
            text.replace("t1", "t2"),
            text.replace("17", ""),
            text.replace(r#""c""#, r#""d""#),
            text.to_owned() + "}",
        ] {
            assert!(trailers.recognise(&other).is_none(), "{other}");
        }
        assert!(trailers.recognise(&text[..text.len() - 1]).is_none());
    }
}
