//! Dates and times to and from text, over a wider range of years than calendar libraries take.

use jiff::civil::Date;
use jiff::{Timestamp, tz::Offset};

use super::Cell;

pub const SECOND: i128 = 1_000_000_000;
pub const DAY: i128 = 86_400 * SECOND;
/// The calendar repeats every 400 years, so any date maps to one that jiff knows.
const CYCLE_DAYS: i64 = 146_097;

/// The extremes of a date or a timestamp stand for `infinity` and `-infinity`.
pub fn is_infinite(nanos: i128) -> bool {
    nanos == i128::MAX || nanos == i128::MIN
}

pub fn write_date(days: i32, out: &mut String) {
    match days {
        i32::MAX => out.push_str("infinity"),
        i32::MIN => out.push_str("-infinity"),
        _ => {
            let era = write_day(days.into(), out);
            out.push_str(era);
        }
    }
}

pub fn write_timestamp(nanos: i128, zone: &str, out: &mut String) {
    if is_infinite(nanos) {
        return out.push_str(if nanos > 0 { "infinity" } else { "-infinity" });
    }
    let days = nanos.div_euclid(DAY);
    let era = write_day(days as i64, out);
    out.push(' ');
    write_duration(nanos - days * DAY, out);
    out.push_str(zone);
    out.push_str(era);
}

/// As `-838:59:59.5`, which is also the form of a time of day.
pub fn write_duration(nanos: i128, out: &mut String) {
    out.push_str(if nanos < 0 { "-" } else { "" });
    let seconds = (nanos.abs() / SECOND) as u64;
    let fraction = (nanos.abs() - i128::from(seconds) * SECOND) as u64;
    for (separator, part) in [("", seconds / 3600), (":", seconds / 60 % 60), (":", seconds % 60)] {
        out.push_str(separator);
        write_padded(part, 2, out);
    }
    if fraction > 0 {
        out.push('.');
        write_padded(fraction, 9, out);
        out.truncate(out.trim_end_matches('0').len());
    }
}

/// Returns the era, which goes at the very end.
fn write_day(days: i64, out: &mut String) -> &'static str {
    let moment = Timestamp::from_second(days.rem_euclid(CYCLE_DAYS) * 86_400).expect("within 400 years");
    let date = Offset::UTC.to_datetime(moment).date();
    let year = i64::from(date.year()) + days.div_euclid(CYCLE_DAYS) * 400;
    write_padded(if year > 0 { year } else { 1 - year } as u64, 4, out);
    for part in [date.month(), date.day()] {
        out.push('-');
        write_padded(part as u64, 2, out);
    }
    if year > 0 { "" } else { " BC" }
}

fn write_padded(value: u64, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.push_str(&"000000000"[..width.saturating_sub(digits.len())]);
    out.push_str(digits);
}

/// An ISO 8601 date, wall-clock time or instant, whichever the text is.
pub fn parse_moment(text: &str) -> Option<Cell> {
    match text {
        "infinity" => return Some(Cell::Instant(i128::MAX)),
        "-infinity" => return Some(Cell::Instant(i128::MIN)),
        _ => {}
    }
    let (day, clock) = text.split_once(['T', ' ']).map_or((text, None), |(day, clock)| (day, Some(clock)));
    let days = parse_day(day)?;
    let Some(clock) = clock else { return Some(Cell::Date(days)) };
    let (clock, zone) = clock.split_at(clock.find(['Z', '+', '-']).unwrap_or(clock.len()));
    let local = i128::from(days) * DAY + parse_duration(clock).filter(|nanos| *nanos < DAY)?;
    match zone {
        "" => Some(Cell::Timestamp(local)),
        "Z" => Some(Cell::Instant(local)),
        _ if zone.len() == 3 => Some(Cell::Instant(local - parse_duration(&format!("{zone}:00"))?)),
        _ => Some(Cell::Instant(local - parse_duration(zone).filter(|nanos| nanos.abs() < DAY)?)),
    }
}

fn parse_day(text: &str) -> Option<i32> {
    let (rest, day) = text.rsplit_once('-').filter(|(_, day)| day.len() == 2)?;
    // With fewer digits, which part is the year would be a guess.
    let (year, month) = rest.rsplit_once('-').filter(|(year, month)| year.len() >= 4 && month.len() == 2)?;
    let year: i32 = year.parse().ok()?;
    let date = Date::new(2000 + year.rem_euclid(400) as i16, month.parse().ok()?, day.parse().ok()?).ok()?;
    let days = date.duration_since(Date::constant(1970, 1, 1)).as_secs() / 86_400;
    (days + (i64::from(year.div_euclid(400)) - 5) * CYCLE_DAYS).try_into().ok()
}

/// `HH:MM`, with a sign, seconds and a fraction if there are any.
pub fn parse_duration(text: &str) -> Option<i128> {
    let number =
        |digits: &str| digits.parse::<u32>().ok().filter(|_| !digits.starts_with('+')).map(i128::from);
    let sixtieths = |digits: &str| number(digits).filter(|value| digits.len() == 2 && *value < 60);
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let (hours, rest) = text.strip_prefix(['-', '+']).unwrap_or(text).split_once(':')?;
    let (minutes, rest) = rest.split_once(':').unwrap_or((rest, "00"));
    let (seconds, fraction) = rest.split_once('.').unwrap_or((rest, "0"));
    let nanos = number(fraction)? * 10i128.pow(9u32.checked_sub(fraction.len() as u32)?);
    Some(sign * ((number(hours)? * 3600 + sixtieths(minutes)? * 60 + sixtieths(seconds)?) * SECOND + nanos))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_are_read_and_written_in_any_year() {
        for (sent, written) in [
            ("2022-01-08", "2022-01-08"),
            ("1969-12-31T23:59:59.999999", "1969-12-31 23:59:59.999999"),
            ("2026-03-01T10:11:12.5+05:30", "2026-03-01 04:41:12.5+00:00"),
            ("2026-03-01 00:00-02", "2026-03-01 02:00:00+00:00"),
            ("+200000-02-29T00:00:00Z", "200000-02-29 00:00:00+00:00"),
            ("-0043-03-15T12:00:00Z", "0044-03-15 12:00:00+00:00 BC"),
        ] {
            assert_eq!(parse_moment(sent).unwrap().to_text(), written);
        }
        assert_eq!(parse_moment("2022-01-08"), Some(Cell::Date(19000)));
    }

    #[test]
    fn what_would_be_a_guess_is_refused() {
        for text in ["01-02-03", "2023-02-29", "0000-00-00", "2024-01-01T24:00:00", "2024-01-01T10:00Zulu"] {
            assert_eq!(parse_moment(text), None, "{text}");
        }
    }

    #[test]
    fn durations_keep_their_sign() {
        for text in ["-838:59:59", "24:00:00", "-00:00:00.000001"] {
            assert_eq!(Cell::Interval(parse_duration(text).unwrap()).to_text(), text);
        }
    }
}
