//! Numbers as a topology gives them: within a range, or with a unit.

use schemars::JsonSchema;
use std::fmt;
use std::time::Duration;

use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct Bounded<const MIN: u64, const MAX: u64>(pub u64);

impl<const MIN: u64, const MAX: u64> TryFrom<String> for Bounded<MIN, MAX> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = text.replace('_', "").parse().ok().filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}, not `{text}`"))
    }
}

impl<const MIN: u64, const MAX: u64> fmt::Display for Bounded<MIN, MAX> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct Period(pub Duration);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
        // To humantime, `M` is a month.
        let period = humantime::parse_duration(&text.to_lowercase()).ok().filter(|period| *period <= CENTURY);
        period
            .map(Self)
            .ok_or_else(|| format!("expected a time with its unit, such as 500ms, 60s or 7d, not `{text}`"))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// In bytes.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct Size(pub usize);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let size = text
            .parse::<bytesize::ByteSize>()
            .ok()
            .filter(|size| size.0 > 0 && text.ends_with(char::is_alphabetic));
        let size = size
            .ok_or_else(|| format!("expected a size with its unit, such as 512KiB or 16MiB, not `{text}`"))?;
        Ok(Self(size.0 as usize))
    }
}
