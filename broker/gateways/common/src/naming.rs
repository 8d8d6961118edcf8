//! How a listener turns its clients' names into paths, and back.

use std::borrow::Cow;

use tidings_wire::{PathError, Refusal, check_path};

/// What a listener's URL says after its `?`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Naming {
    /// The topic under which all names lie.
    mount: Option<String>,
    /// What clients write between segments. With it, `>` is a wildcard too.
    separator: Option<char>,
}

/// What is wrong with a listener's options.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NamingError {
    /// No option has this name.
    #[error("this listener has no option `{0}`; it takes `mount` and `separator`")]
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

impl Naming {
    /// Reads the names and values of a URL's query: `mount=TOPIC` and `separator=.`.
    pub fn from_url(pairs: impl Iterator<Item = (String, String)>) -> Result<Self, NamingError> {
        let mut naming = Self::default();
        for (name, value) in pairs {
            let is_repeated = match (name.as_str(), value.as_bytes()) {
                ("mount", _) if value.contains('/') || check_path(&value).is_err() => {
                    return Err(NamingError::Mount(value));
                }
                ("mount", _) => naming.mount.replace(value).is_some(),
                ("separator", &[mark]) if mark.is_ascii_punctuation() && !b"*>\\".contains(&mark) => {
                    naming.separator.replace(mark.into()).is_some()
                }
                ("separator", _) => return Err(NamingError::Separator(value)),
                _ => return Err(NamingError::Unknown(name)),
            };
            if is_repeated {
                return Err(NamingError::Repeated(name));
            }
        }
        Ok(naming)
    }

    /// The topic under which all names lie.
    pub fn mount(&self) -> Option<&str> {
        self.mount.as_deref()
    }

    /// The path or pattern for a topic's or a queue's name. It is put together in `scratch` if it must be.
    ///
    /// No name leads to the broker's own paths, such as inboxes.
    #[inline]
    pub fn path<'a>(&self, name: &'a str, scratch: &'a mut String) -> Result<&'a str, Refusal> {
        match self.translate(name, scratch) {
            path if path.starts_with('$') => Err(PathError::Reserved(path.to_owned()).into()),
            path => Ok(path),
        }
    }

    #[inline]
    fn translate<'a>(&self, name: &'a str, scratch: &'a mut String) -> &'a str {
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
    pub fn reaches(&self, path: &str) -> bool {
        let name = match &self.mount {
            Some(mount) => path.strip_prefix(mount.as_str()).and_then(|rest| rest.strip_prefix('/')),
            None => Some(path),
        };
        name.is_some_and(|name| self.translate(name, &mut String::new()) == path)
    }

    /// The name by which this listener's clients know `path`.
    pub fn name<'a>(&self, path: &'a str) -> Cow<'a, str> {
        let name = self.unmounted(path);
        self.separator.map_or(name.into(), |separator| name.replace('/', separator.encode_utf8(&mut [0; 4])).into())
    }

    /// As [`Naming::name`], but in pieces, which takes no memory.
    #[inline]
    pub fn spell(&self, path: &str, mut piece: impl FnMut(&str)) {
        let name = self.unmounted(path);
        let Some(separator) = self.separator else { return piece(name) };
        for (number, segment) in name.split('/').enumerate() {
            if number > 0 {
                piece(separator.encode_utf8(&mut [0; 4]));
            }
            piece(segment);
        }
    }

    #[inline]
    fn unmounted<'a>(&self, path: &'a str) -> &'a str {
        if self.mount.is_some() { path.split_once('/').map_or("", |(_, name)| name) } else { path }
    }
}
