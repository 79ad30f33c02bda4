//! How a connection to a SQL server is secured, as the options of its URL say.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::model::named_enum;

named_enum! {
    /// Unlike libpq's, `prefer` and `require` verify the server.
    Mode {
        Disable = "disable",
        Prefer = "prefer",
        Require = "require",
        VerifyFull = "verify-full",
        VerifyCa = "verify-ca",
        NoVerify = "no-verify",
    }
}

#[derive(Clone)]
pub struct Tls {
    pub mode: Mode,
    pub root_certificate: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    is_default: bool,
}

pub const UNVERIFIED: &str =
    "name its authority with ?sslrootcert=FILE in target.url, or do without with ?sslmode=no-verify";
pub const UNSUPPORTED: &str = "to connect unencrypted, add ?sslmode=disable to target.url";

impl Tls {
    /// Takes its options out of what follows `://`, and returns the rest. Its errors never quote that, since it holds a password.
    pub fn take(url: &str) -> Result<(Self, String), String> {
        refuse_stray_characters(url)?;
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let mut options: Vec<_> = query.split('&').filter(|option| !option.is_empty()).collect();
        let mut take = |name: &str| {
            let index = options.iter().position(|option| option.split('=').next() == Some(name))?;
            Some(
                percent_decode_str(options.remove(index).split_once('=')?.1).decode_utf8_lossy().into_owned(),
            )
        };
        let mode = take("sslmode")
            .map(|mode| mode.parse().map_err(|error| format!("sslmode: {error}")))
            .transpose()?;
        let root_certificate = take("sslrootcert").filter(|path| path != "system").map(PathBuf::from);
        let [certificate, key] = ["sslcert", "sslkey"].map(|name| take(name).map(PathBuf::from));
        let is_default = mode.is_none() && root_certificate.is_none();
        let tls =
            Self { mode: mode.unwrap_or(Mode::VerifyFull), root_certificate, certificate, key, is_default };
        Ok((tls, format!("{place}?{}", options.join("&"))))
    }

    /// Unless the URL says otherwise, a connection that stays on this machine is not encrypted.
    pub fn stay_local(&mut self) {
        if self.is_default {
            self.mode = Mode::Disable;
        }
    }

    pub fn resolve_paths(&mut self, folder: &Path) {
        for path in [&mut self.root_certificate, &mut self.certificate, &mut self.key].into_iter().flatten() {
            *path = folder.join(&path);
        }
    }
}

pub fn is_local(host: &str) -> bool {
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

pub fn invalid_url() -> String {
    "not a URL with known options; in a password, write @ as %40, / as %2F, ? as %3F and # as %23".into()
}

/// A stray character in the password shifts a part of it into the host, which messages show.
pub fn refuse_stray_characters(url: &str) -> Result<(), String> {
    let (place, query) = url.split_once('?').unwrap_or((url, ""));
    match place.split_once('@') {
        Some((_, rest)) if rest.contains('@') => Err(invalid_url()),
        None if query.contains('@') && place.contains(':') => Err(invalid_url()),
        _ => Ok(()),
    }
}
