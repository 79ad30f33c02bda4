//! What an envelope has beside its rows, such as `source`, `op` and times. It is most of the envelope, and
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
    /// Where each piece starts in the text that was last recognised.
    starts: Vec<usize>,
}

/// The parts of a trailer whose numbers are wanted. One that it lacks is empty.
pub type Parts<'a> = [&'a str; 2];

struct Trailer<T> {
    /// The text between the numbers that may change.
    pieces: Vec<Box<[u8]>>,
    /// For the start and the end of each part, a piece and an offset in it.
    parts: [[(usize, usize); 2]; 2],
    meaning: T,
}

impl<T> Default for Trailers<T> {
    fn default() -> Self {
        Self { known: Vec::new(), misses: 0, starts: Vec::new() }
    }
}

impl<T> Trailers<T> {
    pub fn recognise<'a>(&mut self, text: &'a str) -> Option<(&T, Parts<'a>)> {
        let index =
            self.known.iter().position(|trailer| trailer.matches(text.as_bytes(), &mut self.starts))?;
        self.known[..=index].rotate_right(1);
        let place = |(piece, offset): (usize, usize)| self.starts[piece] + offset;
        Some((
            &self.known[0].meaning,
            self.known[0].parts.map(|[start, end]| &text[place(start)..place(end)]),
        ))
    }

    /// `names` are the parts of `text` whose digits have a meaning, as in the table `orders_2027`.
    pub fn learn(&mut self, text: &str, names: &[&str], parts: Parts, meaning: T) -> Option<()> {
        self.misses = self.misses.wrapping_add(1);
        if (self.known.len() == MOST && !self.misses.is_multiple_of(RELEARN_EVERY)) || text.contains("\\u") {
            return None;
        }
        let within = |part: &str| {
            let start =
                if part.is_empty() { 0 } else { part.as_ptr().addr().checked_sub(text.as_ptr().addr())? };
            Some(start..start + part.len()).filter(|range| range.end < text.len())
        };
        let names = names.iter().map(|name| within(name)).collect::<Option<Vec<Range<_>>>>()?;
        let (parts, mut places) = ([within(parts[0])?, within(parts[1])?], [[(0, 0); 2]; 2]);
        let mut pieces = vec![Vec::new()];
        for (at, byte) in text.bytes().enumerate() {
            let (index, piece) = (pieces.len() - 1, pieces.last_mut().expect("there is one"));
            let edges = parts.iter().flat_map(|part| [part.start, part.end]).zip(places.as_flattened_mut());
            edges.filter(|(edge, _)| *edge == at).for_each(|(_, place)| *place = (index, piece.len()));
            if !byte.is_ascii_digit() || names.iter().any(|name| name.contains(&at)) {
                piece.push(byte);
            } else if !piece.is_empty() {
                pieces.push(Vec::new());
            }
        }
        super::memory::note(text.len() + size_of_val(&*pieces));
        self.known.truncate(MOST - 1);
        self.known.insert(
            0,
            Trailer { pieces: pieces.into_iter().map(Vec::into).collect(), parts: places, meaning },
        );
        Some(())
    }
}

impl<T> Trailer<T> {
    fn matches(&self, whole: &[u8], starts: &mut Vec<usize>) -> bool {
        let mut text = whole;
        starts.clear();
        for (index, piece) in self.pieces.iter().enumerate() {
            let digits =
                if index == 0 { 0 } else { text.iter().take_while(|byte| byte.is_ascii_digit()).count() };
            starts.push(whole.len() - text.len() + digits);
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
        trailers.learn(text, &[&text[29..31]], [&text[17..19], &text[10..33]], ());
        assert_eq!(
            trailers.recognise(&text.replace("17", "345")),
            Some((&(), ["345", r#"{"lsn":345,"table":"t1"}"#]))
        );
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
