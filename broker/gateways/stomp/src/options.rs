//! A listener's options, and how they turn names into paths and back.

use tidings_wire::check_path;

use crate::codec::Version;

/// What a listener's URL says after its `?`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The topic under which all names lie.
    mount: Option<String>,
    /// What clients write between segments. With it, `>` is a wildcard too.
    separator: Option<char>,
}

/// What is wrong with a listener's options.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OptionError {
    /// No option has this name.
    #[error("STOMP has no option `{0}`; it takes `mount` and `separator`")]
    Unknown(String),
    /// An option is given twice.
    #[error("the option `{0}` is given twice; keep one")]
    Repeated(String),
    /// The mount is not a topic's name.
    #[error("cannot mount on `{0}`; name one topic, without `/`, `*` or a leading `$`, as in mount=fleet")]
    Mount(String),
    /// The separator is not one punctuation mark.
    #[error("`{0}` cannot separate names; give one punctuation mark other than `*`, `>` and `\\`, as in separator=.")]
    Separator(String),
}

impl Options {
    /// Reads the names and values of a URL's query: `mount=TOPIC` and `separator=.`.
    pub fn from_url(pairs: impl Iterator<Item = (String, String)>) -> Result<Self, OptionError> {
        let mut options = Self::default();
        for (name, value) in pairs {
            let is_repeated = match (name.as_str(), value.as_bytes()) {
                ("mount", _) if value.contains('/') || check_path(&value).is_err() => {
                    return Err(OptionError::Mount(value));
                }
                ("mount", _) => options.mount.replace(value).is_some(),
                ("separator", &[mark]) if mark.is_ascii_punctuation() && !b"*>\\".contains(&mark) => {
                    options.separator.replace(mark.into()).is_some()
                }
                ("separator", _) => return Err(OptionError::Separator(value)),
                _ => return Err(OptionError::Unknown(name)),
            };
            if is_repeated {
                return Err(OptionError::Repeated(name));
            }
        }
        Ok(options)
    }

    /// The path or pattern for a topic's or a queue's name. It is put together in `scratch` if it must be.
    #[inline]
    pub(crate) fn path<'a>(&self, name: &'a str, scratch: &'a mut String) -> &'a str {
        if self.mount.is_none() && self.separator.is_none() {
            return name;
        }
        scratch.clear();
        if let Some(mount) = &self.mount {
            scratch.extend([mount, "/"]);
        }
        let Some(separator) = self.separator else {
            scratch.push_str(name);
            return scratch;
        };
        for segment in name.split([separator, '/']) {
            scratch.extend([if segment == ">" { "**" } else { segment }, "/"]);
        }
        scratch.pop();
        scratch
    }

    /// Whether some name stands for `path`.
    pub(crate) fn reaches(&self, path: &str) -> bool {
        let name = match &self.mount {
            Some(mount) => path.strip_prefix(mount.as_str()).and_then(|rest| rest.strip_prefix('/')),
            None => Some(path),
        };
        name.is_some_and(|name| self.path(name, &mut String::new()) == path)
    }

    /// Appends the name by which this listener's clients know `path`.
    #[inline]
    pub(crate) fn put_name(&self, path: &str, version: Version, out: &mut Vec<u8>) {
        let name = if self.mount.is_some() { path.split_once('/').map_or("", |(_, name)| name) } else { path };
        let Some(separator) = self.separator else { return version.put_text(name, out) };
        for (number, segment) in name.split('/').enumerate() {
            if number > 0 {
                version.put_text(separator.encode_utf8(&mut [0; 4]), out);
            }
            version.put_text(segment, out);
        }
    }
}
