//! Dates, times and intervals, which are neither rounded nor given a zone.

use super::Checks;
use super::misfit::{Fitted, Misfit, keep_if};
use crate::model::{Cell, Type, Zone, time};

impl Checks {
    pub(super) fn convert_time(self, cell: &Cell, kind: &Type) -> Fitted {
        match (kind, cell) {
            (Type::Date | Type::Timestamp { .. }, Cell::Text(text)) => {
                self.via(time::parse_moment(text).ok_or(Misfit::Invalid("an ISO 8601 date or time"))?, kind)
            }
            (Type::Date, Cell::Date(_)) => Ok(None),
            (Type::Date, Cell::Timestamp(nanos) | Cell::Instant(nanos)) if time::is_infinite(*nanos) => {
                Ok(Some(Cell::Date(if *nanos > 0 { i32::MAX } else { i32::MIN })))
            }
            (Type::Date, Cell::Timestamp(nanos)) => {
                keep_if(nanos % time::DAY == 0, Misfit::LosesDigits)?;
                (nanos / time::DAY).try_into().map(|days| Some(Cell::Date(days))).or(Err(Misfit::OutOfRange))
            }
            (Type::Timestamp { .. }, Cell::Timestamp(nanos) | Cell::Instant(nanos))
                if time::is_infinite(*nanos) =>
            {
                Ok(None)
            }
            (Type::Timestamp { digits, zone: Zone::Without | Zone::Either }, Cell::Timestamp(nanos))
            | (Type::Timestamp { digits, zone: Zone::With | Zone::Either }, Cell::Instant(nanos)) => {
                no_finer_than(*nanos, *digits)
            }
            (Type::Interval { grain }, Cell::Interval(nanos)) => {
                keep_if(nanos % grain == 0, Misfit::LosesDigits)
            }
            (Type::ZonedTime { digits }, Cell::Text(text)) => {
                keep_if(fraction_digits(text) <= (*digits).into(), Misfit::LosesDigits)
            }
            (Type::Timestamp { .. }, Cell::Date(days)) => {
                let nanos = match *days {
                    i32::MAX => i128::MAX,
                    i32::MIN => i128::MIN,
                    days => i128::from(days) * time::DAY,
                };
                self.via(Cell::Timestamp(nanos), kind)
            }
            (Type::Time { digits }, Cell::Time(nanos)) => {
                keep_if((0..=time::DAY).contains(&(*nanos).into()), Misfit::Invalid("a time of day"))?;
                no_finer_than((*nanos).into(), *digits)
            }
            (Type::Time { .. }, Cell::Text(text)) => {
                let nanos = time::parse_duration(text).and_then(|nanos| nanos.try_into().ok());
                self.via(Cell::Time(nanos.ok_or(Misfit::Invalid("a time of day"))?), kind)
            }
            (Type::Interval { .. }, Cell::Time(nanos)) => self.via(Cell::Interval((*nanos).into()), kind),
            // Months and days have no fixed length, so such an interval stays text for the target to read.
            (Type::Interval { grain }, Cell::Text(text)) => match time::parse_duration(text) {
                Some(nanos) => self.via(Cell::Interval(nanos), kind),
                None => keep_if(
                    *grain <= time::SECOND / 10i128.pow(fraction_digits(text).min(10)),
                    Misfit::LosesDigits,
                ),
            },
            _ => Err(Misfit::WrongType),
        }
    }
}

fn no_finer_than(nanos: i128, digits: u8) -> Fitted {
    keep_if(nanos % 10i128.pow(9 - u32::from(digits)) == 0, Misfit::LosesDigits)
}

/// The digits that count after the last point in a text.
fn fraction_digits(text: &str) -> u32 {
    let fraction = text
        .rsplit_once('.')
        .map_or("", |(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default());
    fraction.trim_end_matches('0').len() as u32
}
