/// Declares an enum whose variants users see by name: in topologies, headers, the ledger and JSON.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> std::result::Result<Self, String> {
                let found = Self::ALL.iter().find(|value| value.name().eq_ignore_ascii_case(text));
                found.copied().ok_or_else(|| format!("`{text}` is not one of {}", [$($text),+].join(", ")))
            }
        }
    };
}

pub(crate) use named_enum;

/// Names come from records. Spelt out, a control character cannot forge a line or steer a terminal.
pub fn one_line(text: &str) -> std::borrow::Cow<'_, str> {
    let escape = |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    if text.contains(char::is_control) { text.chars().map(escape).collect() } else { text.into() }
}

/// Whether a setting of this name holds something that must never be shown.
pub fn is_secret(name: &str) -> bool {
    let words = ["password", "passphrase", "secret", "token", "key.pem", "oauthbearer.config", "jaas.config"];
    words.iter().any(|word| name.contains(word)) && !name.ends_with(".url")
}
