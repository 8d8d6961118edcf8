//! Where the password for the other broker comes from.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use tidings_wire::Refusal;
use zeroize::Zeroizing;

/// The most that MQTT can carry.
const LONGEST: usize = u16::MAX as usize;

/// Text that `Debug` does not show.
#[derive(Clone)]
pub(crate) struct Secret(Zeroizing<String>);

impl Secret {
    pub(crate) fn new(text: String) -> Result<Self, Refusal> {
        let text = Zeroizing::new(text);
        if text.len() > LONGEST || text.contains(['\n', '\r', '\0']) {
            return Err(Refusal::bad_request("a password is one line of less than 64 KiB"));
        }
        Ok(Self(text))
    }

    pub(crate) fn from_variable(name: &str) -> Result<Self, Refusal> {
        let unset = |_| Refusal::bad_request(format_args!("the environment variable {name} is not set"));
        Self::new(std::env::var(name).map_err(unset)?)
    }

    /// It blocks.
    pub(crate) fn from_file(path: &Path) -> Result<Self, Refusal> {
        let mut bytes = Zeroizing::new(Vec::new());
        File::open(path).and_then(|file| file.take(4 * LONGEST as u64).read_to_end(&mut bytes)).map_err(|cause| {
            Refusal::bad_request(format_args!("cannot read the password in {}: {cause}", path.display()))
        })?;
        // A byte order mark overrides the encoding.
        let text = match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => text,
            _ => encoding_rs::WINDOWS_1252.decode(&bytes).0,
        };
        Self::new(text.trim_matches(['\r', '\n']).to_owned())
    }

    pub(crate) fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Password {
    Known(Option<Secret>),
    /// Read for each connection, so that it can be replaced while the broker runs.
    InFile(PathBuf),
}

impl Password {
    pub(crate) async fn read(self) -> Result<Option<Secret>, Refusal> {
        match self {
            Self::Known(secret) => Ok(secret),
            Self::InFile(path) => tokio::task::spawn_blocking(move || Secret::from_file(&path))
                .await
                .map_err(Refusal::bad_request)?
                .map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gives_the_same_password_however_it_was_saved() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let wide: Vec<u8> = "\u{feff}sé same\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in ["sé same".as_bytes(), "\u{feff}sé same\r\n\r\n".as_bytes(), b"s\xe9 same\n", &wide] {
            std::fs::write(&file, saved).unwrap();
            assert_eq!(Secret::from_file(file.path()).unwrap().reveal(), "sé same");
        }
        std::fs::write(&file, "two\nlines").unwrap();
        assert!(Secret::from_file(file.path()).unwrap_err().message.contains("one line"));
    }
}
