//! Cells as MySQL's literals, and the values that it would change without a word.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::{Cell, Class, Column, Type, decimal, time};
use crate::target::Misfit;

/// The days from 1970 of the years 1 to 9999.
const DAYS: std::ops::RangeInclusive<i128> = -719_162..=2_932_896;

/// Everything but bytes is a string, which the server converts. In a list of rows, numbers would
/// first be given one type for all of them, and could be rounded by that.
pub fn write_literal(cell: &Cell, column: &Column, out: &mut String) {
    match cell {
        _ if !cell.is_value() => return out.push_str("NULL"),
        Cell::Bytes(_) => {
            let start = out.len();
            cell.write_text(out);
            out.replace_range(start..start + 2, "x'");
            return out.push('\'');
        }
        _ => out.push('\''),
    }
    match (cell, &column.kind) {
        (Cell::Bool(value), _) => out.push(if *value { '1' } else { '0' }),
        (Cell::Bits(bits), Type::Bits { .. }) => {
            out.push_str(itoa::Buffer::new().format(u64::from_str_radix(bits, 2).unwrap_or(0)))
        }
        (Cell::Instant(nanos), _) => time::write_timestamp(*nanos, "", out),
        (Cell::Text(text), Type::Text { padded: true, .. }) => write_escaped(text.trim_end_matches(' '), out),
        (Cell::Text(text) | Cell::Json(text), _) => write_escaped(text, out),
        (Cell::Array(_) | Cell::Bson(_) | Cell::Patch(_) | Cell::Bits(_), _) => {
            write_escaped(&cell.to_text(), out)
        }
        _ => cell.write_text(out),
    }
    out.push('\'');
}

/// Doubling keeps the text a string whether or not the session takes backslashes as escapes.
fn write_escaped(mut text: &str, out: &mut String) {
    while let Some(at) = memchr::memchr2(b'\'', b'\\', text.as_bytes()) {
        out.extend([&text[..=at], &text[at..=at]]);
        text = &text[at + 1..];
    }
    out.push_str(text);
}

pub fn literal(text: &str) -> String {
    let mut out = String::from("'");
    write_escaped(text, &mut out);
    out + "'"
}

/// The arguments of `enum('a','b')`.
pub fn labels(declared: &str) -> Vec<String> {
    static LABEL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"'((?:[^'\\]|''|\\.)*)'").expect("a pattern"));
    let unescaped = |text: &str| {
        let part = |part: &str| {
            part.replace("''", "'").replace("\\n", "\n").replace("\\r", "\r").replace("\\0", "\0")
        };
        text.split("\\\\").map(part).collect::<Vec<_>>().join("\\")
    };
    LABEL.captures_iter(declared).map(|label| unescaped(&label[1])).collect()
}

pub fn misfit(cell: &Cell, column: &Column) -> Option<Misfit> {
    let out_of_range = |fits: bool| (!fits).then_some((Class::Data, "is outside the range of"));
    let declared = &column.declared;
    match cell {
        Cell::Float(value) => out_of_range(value.is_finite()),
        // A float with a scale is checked as a decimal, and must then survive as a float.
        Cell::Decimal(digits) if declared.starts_with("float") || declared.starts_with("double") => {
            let wide: f64 = digits.parse().ok()?;
            let stored = if declared.starts_with("float") { (wide as f32).into() } else { wide };
            (!wide.is_finite() || !decimal::survives_as(digits, stored))
                .then_some((Class::Truncation, "would lose digits in"))
        }
        Cell::Decimal(digits) => out_of_range(decimal::is_finite(digits)),
        Cell::Date(days) => out_of_range(DAYS.contains(&(*days).into())),
        Cell::Timestamp(nanos) | Cell::Instant(nanos) => {
            out_of_range(DAYS.contains(&nanos.div_euclid(time::DAY)))
        }
        Cell::Interval(nanos) => out_of_range(nanos.abs() < 839 * 3600 * time::SECOND),
        // It takes 26 for 2026.
        Cell::Int(year) if declared.starts_with("year") => {
            out_of_range(*year == 0 || (1901..=2155).contains(year))
        }
        Cell::Text(_) if matches!(column.kind, Type::Interval { .. }) => {
            Some((Class::Data, "is not a time, as expected for"))
        }
        Cell::Text(members) if declared.starts_with("set(") && !members.is_empty() => {
            let labels = labels(declared);
            let is_known = members.split(',').all(|member| labels.iter().any(|label| label == member));
            (!is_known).then_some((Class::Data, "has a member that is not a label of"))
        }
        Cell::Bytes(bytes) if let Some((kind, length)) = declared.split_once("binary(") => {
            match length.split(')').next()?.parse::<usize>().ok()? {
                length if bytes.len() > length => Some((Class::Truncation, "is too long for")),
                length => (kind.is_empty() && bytes.len() < length)
                    .then_some((Class::Data, "would be padded with zeros in")),
            }
        }
        _ => None,
    }
}

/// MySQL, unlike MariaDB, keeps the numbers in JSON as integers and doubles.
pub fn misfit_with_json(cell: &Cell, column: &Column) -> Option<Misfit> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|-?[0-9][-+.eE0-9]*"#).expect("a pattern"));
    let Cell::Json(json) = cell else { return misfit(cell, column) };
    let is_kept = |token: &str| {
        token.starts_with('"')
            || token.parse::<i64>().is_ok()
            || token.parse::<u64>().is_ok()
            || decimal::parse(token)
                .zip(token.parse().ok())
                .is_some_and(|(digits, float)| decimal::survives_as(&digits, float))
    };
    (!TOKEN.find_iter(json).all(|token| is_kept(token.as_str())))
        .then_some((Class::Truncation, "has a number that would lose digits in"))
}
