//! Decimals as text. Nothing computes with them, and text cannot lose a digit.

use num_bigint::BigInt;

use super::limits::DECIMAL_ZEROS;

/// Enough for the longest `numeric`. Turning bytes into digits takes more than linear time.
const MAX_BYTES: usize = 65_536;

pub fn is_special(text: &str) -> bool {
    matches!(text, "NaN" | "Infinity" | "-Infinity")
}

pub fn is_finite(text: &str) -> bool {
    text.ends_with(|last: char| last.is_ascii_digit())
}

/// From a big-endian two's complement integer and a scale, as Kafka Connect and Avro send them.
pub fn from_unscaled(bytes: &[u8], scale: i32) -> Option<String> {
    match bytes {
        [] => None,
        [first, ..] if bytes.len() <= 8 => {
            let sign = -i64::from(first >> 7);
            let value = bytes.iter().fold(sign, |value, byte| value << 8 | i64::from(*byte));
            place_point(itoa::Buffer::new().format(value), scale)
        }
        _ if bytes.len() > MAX_BYTES => None,
        _ => place_point(&BigInt::from_signed_bytes_be(bytes).to_string(), scale),
    }
}

/// From any usual notation, such as `+1.50`, `.5` or `1E-3`.
pub fn parse(text: &str) -> Option<String> {
    if is_special(text) {
        return Some(text.into());
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let sign = if mantissa.starts_with('-') { "-" } else { "" };
    let mantissa = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let digits = Some(digits.trim_start_matches('0')).filter(|rest| !rest.is_empty()).unwrap_or("0");
    let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
    place_point(&[sign, digits].concat(), scale)
}

fn place_point(integer: &str, scale: i32) -> Option<String> {
    let shift = scale.unsigned_abs() as usize;
    let (sign, digits) = integer.split_at(usize::from(integer.starts_with('-')));
    if shift > DECIMAL_ZEROS + if scale > 0 { digits.len() } else { 0 } {
        return None;
    }
    // With no room to spare, it becomes a cell without another allocation.
    let mut text = String::with_capacity(integer.len() + usize::from(scale > 0));
    let zeros = |count| std::iter::repeat_n('0', count);
    text.push_str(sign);
    if scale <= 0 {
        text.push_str(digits);
        text.extend(zeros(if digits == "0" { 0 } else { shift }));
    } else {
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(shift));
        text.push_str(if whole.is_empty() { "0" } else { whole });
        text.push('.');
        text.extend(zeros(shift - fraction.len()));
        text.push_str(fraction);
    }
    Some(text)
}

/// The digits before and after the point, without the zeros that carry no value.
pub fn parts(text: &str) -> (&str, &str) {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    (whole.trim_start_matches(['-', '0']), fraction.trim_end_matches('0'))
}

/// The powers of ten of the first and the last digit that is not zero. `None` for zero.
pub fn magnitudes(text: &str) -> Option<(i64, i64)> {
    let (whole, fraction) = parts(text);
    let first = match (whole.len() as i64, fraction.trim_start_matches('0').len() as i64) {
        (0, 0) => return None,
        (0, significant) => significant - fraction.len() as i64 - 1,
        (length, _) => length - 1,
    };
    let last = match fraction.len() {
        0 => (whole.len() - whole.trim_end_matches('0').len()) as i64,
        length => -(length as i64),
    };
    Some((first, last))
}

/// Whether `float`, printed with as many digits as `text` has, gives them back.
pub fn survives_as(text: &str, float: f64) -> bool {
    let Some((first, last)) = magnitudes(text) else { return true };
    let Ok(precision) = u16::try_from(first - last) else { return false };
    let printed = format!("{float:.*e}", usize::from(precision));
    parse(&printed).is_some_and(|printed| parts(&printed) == parts(text))
}

/// Halves go away from zero, as in SQL. The noise of binary arithmetic is dropped first, so that 1.005 counts as a half.
pub fn round(value: f64, places: usize) -> f64 {
    let without_noise = |value: f64| format!("{value:.14e}").parse().unwrap_or(value);
    let shifted = without_noise(value * 10f64.powi(places as i32)).round();
    format!("{shifted}e-{places}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unscaled_integers_get_their_sign_and_point() {
        assert_eq!(from_unscaled(&[0xff], 4).unwrap(), "-0.0001");
        assert_eq!(from_unscaled(&[0x00, 0x96], 2).unwrap(), "1.50");
        assert_eq!(from_unscaled(&[0x05], -2).unwrap(), "500");
        assert_eq!(from_unscaled(&[0xff; 12], 0).unwrap(), "-1");
        assert_eq!(from_unscaled(&[1], i32::MIN), None);
    }

    #[test]
    fn notations_become_plain_digits() {
        for (text, plain) in [("+01.50", "1.50"), (".5", "0.5"), ("-1E-3", "-0.001"), ("1.2e3", "1200")] {
            assert_eq!(parse(text).unwrap(), plain);
        }
        for text in ["", "-", "1e", "1,5", " 1", "1e999999999", "--1"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_float_must_give_back_every_digit() {
        assert!(survives_as("0.1", f64::from(0.1f32)));
        assert!(!survives_as("0.123456789", f64::from(0.123_456_79_f32)));
        assert!(!survives_as("9007199254740993", 9_007_199_254_740_992.0));
        assert!(!survives_as("1", f64::INFINITY));
    }
}
