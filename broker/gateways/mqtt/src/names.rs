//! MQTT's topic names and filters as paths and patterns, and back.
//!
//! A path cannot begin with `/` or `$`, so such a name gets a `%` in front. So does one that would otherwise be taken
//! for the result.

use tidings_gateway::{Inbox, Naming, excerpt};
use tidings_wire::units::show_size;
use tidings_wire::{Limits, Refusal, topic_of};

use crate::codec::{Fault, Reason};

/// The filter whose subscribers are told of their own losses.
pub(crate) const LOSSES: &str = "$tidings/losses";

const SHARE: &str = "$share";
const RESERVED: [&str; 3] = [SHARE, "$tidings", tidings_wire::INBOX];

/// What a topic filter asks for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Target<'a> {
    Pattern(String),
    Share { name: &'a str, pattern: String },
    Losses,
}

/// One listener's translation.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Names<'n> {
    mount: Option<&'n str>,
}

impl<'n> Names<'n> {
    /// MQTT has its own separator, so only the mount counts.
    pub(crate) fn new(naming: &'n Naming) -> Self {
        Self { mount: naming.mount() }
    }

    pub(crate) fn mount(self) -> &'n str {
        self.mount.unwrap_or_default()
    }

    /// `name` has passed [`check_name`].
    #[inline]
    pub(crate) fn path<'a>(self, name: &'a str, scratch: &'a mut String) -> Result<&'a str, Fault> {
        let is_plain = self.mount.is_none() && !name.starts_with(['/', '$', '%']) && !name.as_bytes().contains(&b'*');
        if is_plain || Inbox::name_of(name).is_some() {
            return Ok(name);
        }
        check_unreserved(name, Reason::TOPIC_NAME)?;
        self.begin(name, scratch);
        push_literal(name, scratch);
        Ok(scratch)
    }

    pub(crate) fn target(self, filter: &str) -> Result<Target<'_>, Fault> {
        if filter == LOSSES {
            return Ok(Target::Losses);
        }
        match split_share(filter) {
            None => self.pattern(filter).map(Target::Pattern),
            Some((name, shared)) if name.is_empty() || shared.is_empty() || name.contains(['+', '#']) => {
                Err(bad_filter(filter, "write a shared subscription as `$share/NAME/FILTER`, with no wildcard in NAME"))
            }
            Some((name, shared)) => Ok(Target::Share { name, pattern: self.pattern(shared)? }),
        }
    }

    /// `None` if the path lies outside the mount.
    #[inline]
    pub(crate) fn name<'a>(self, path: &'a str, scratch: &'a mut String) -> Option<&'a str> {
        let name = match self.mount {
            _ if Inbox::name_of(path).is_some() => return Some(path),
            Some(mount) => path.strip_prefix(mount)?.strip_prefix('/')?,
            None => path.strip_prefix('%').filter(|rest| needs_escape(rest)).unwrap_or(path),
        };
        if !name.bytes().any(|byte| matches!(byte, b'*' | b'+' | b'#')) {
            return Some(name).filter(|name| !name.is_empty());
        }
        // Other protocols may publish what would be a wildcard here.
        *scratch = name.replace("\\*", "*").replace('+', "%2B").replace('#', "%23");
        Some(scratch)
    }

    fn pattern(self, filter: &str) -> Result<String, Fault> {
        if filter.is_empty() {
            return Err(bad_filter(filter, "it is empty"));
        }
        check_unreserved(filter, Reason::TOPIC_FILTER)?;
        let (mut pattern, mut levels) = (String::new(), filter.split('/').peekable());
        self.begin(filter, &mut pattern);
        while let Some(level) = levels.next() {
            match level {
                "+" => pattern.push('*'),
                "#" if levels.peek().is_none() => pattern.push_str("**"),
                _ if level.contains(['+', '#']) => {
                    return Err(bad_filter(
                        filter,
                        "`+` stands for a whole level, and `#` for all that follow the last",
                    ));
                }
                _ => push_literal(level, &mut pattern),
            }
            pattern.extend(levels.peek().map(|_| '/'));
        }
        Ok(pattern)
    }

    /// Leaves in `path` what comes before the name.
    fn begin(self, name: &str, path: &mut String) {
        path.clear();
        match self.mount {
            Some(mount) => path.extend([mount, "/"]),
            None if needs_escape(name) => path.push('%'),
            None => {}
        }
    }
}

/// What MQTT itself demands of a topic name.
#[inline]
pub(crate) fn check_name(name: &str) -> Result<(), Fault> {
    if name.is_empty() {
        Err(Fault::protocol("a topic name is empty"))
    } else if name.bytes().any(|byte| matches!(byte, b'+' | b'#')) {
        let cause = format_args!("the topic name {} holds a wildcard; those are for subscribing", excerpt(name));
        Err(Fault::new(Reason::TOPIC_NAME, cause))
    } else {
        Ok(())
    }
}

/// The core would refuse such a path or pattern too, but as it does a quota, which clients wait out.
#[inline]
pub(crate) fn check_length(path: &str, limits: &Limits, reason: Reason) -> Result<(), Fault> {
    if path.len() <= limits.path_size {
        return Ok(());
    }
    let refusal = Refusal::limit("a topic name or filter", show_size(limits.path_size as u64), "limits.path_size");
    Err(Fault { reason, refusal })
}

/// Whether the filter begins with a wildcard, and so does not match names that begin with `$`.
pub(crate) fn begins_with_wildcard(filter: &str) -> bool {
    split_share(filter).map_or(filter, |(_, shared)| shared).starts_with(['+', '#'])
}

/// The name of the share, and the filter proper.
pub(crate) fn split_share(filter: &str) -> Option<(&str, &str)> {
    let rest = filter.strip_prefix(SHARE)?.strip_prefix('/')?;
    Some(rest.split_once('/').unwrap_or((rest, "")))
}

fn needs_escape(name: &str) -> bool {
    matches!(name.trim_start_matches('%').as_bytes(), [] | [b'/' | b'$', ..])
}

fn push_literal(text: &str, path: &mut String) {
    for (nth, piece) in text.split('*').enumerate() {
        path.extend([if nth == 0 { "" } else { "\\*" }, piece]);
    }
}

fn check_unreserved(name: &str, reason: Reason) -> Result<(), Fault> {
    match topic_of(name) {
        first if RESERVED.contains(&first) => {
            Err(Fault::new(reason, format_args!("names under `{first}` are the broker's; choose another")))
        }
        _ => Ok(()),
    }
}

fn bad_filter(filter: &str, cause: &str) -> Fault {
    Fault::new(Reason::TOPIC_FILTER, format_args!("the topic filter {} is faulty: {cause}", excerpt(filter)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tidings_wire::{Pattern, check_path};

    use super::*;

    /// Section 4.7 of the specification, level by level.
    fn matches(filter: &[&str], name: &[&str]) -> bool {
        match (filter, name) {
            (["#"], _) | ([], []) => true,
            ([level, filter @ ..], [own, name @ ..]) => (*level == "+" || level == own) && matches(filter, name),
            _ => false,
        }
    }

    const LEVELS: [&str; 10] = ["", "a", "$", "$a", "%", "%$a", "%a", "*", "**", "\\*"];

    fn levels(more: &'static [&'static str]) -> impl Strategy<Value = Vec<&'static str>> {
        prop::collection::vec(prop::sample::select([&LEVELS[..], more].concat()), 1..4)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4096, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_name_has_a_path_that_spells_it_and_that_its_filters_match(
            name in levels(&[]),
            mut filter in levels(&["+"; 8]),
            is_open in any::<bool>(),
            mount in prop::option::of(Just("fleet")),
        ) {
            filter.extend(is_open.then_some("#"));
            let (names, text, filter_text) = (Names { mount }, name.join("/"), filter.join("/"));
            if text.is_empty() || filter_text.is_empty() {
                return Ok(());
            }
            let (mut scratch, mut back) = Default::default();
            let path = names.path(&text, &mut scratch).unwrap();
            prop_assert_eq!(check_path(path), Ok(()));
            prop_assert_eq!(names.name(path, &mut back), Some(text.as_str()));
            let pattern: Pattern = names.pattern(&filter_text).unwrap().parse().unwrap();
            prop_assert_eq!(pattern.matches(path), matches(&filter, &name));
        }
    }
}
