//! From the other broker's names to paths, and back.
//!
//! A name's *tail* is its part from the first wildcard of the pattern on. It is put below the other side's stem.

use crate::address::Address;

/// The part of a pattern before its first wildcard.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Stem {
    /// If a tail follows, it is empty or ends with a separator.
    fixed: String,
    /// What separates the segments of the tail. `None` without a wildcard.
    separator: Option<char>,
}

impl Stem {
    fn new(pattern: &str, separators: &[char], wildcards: &[&str]) -> Self {
        let mut start = 0;
        for segment in pattern.split(separators) {
            if wildcards.contains(&segment) {
                let (fixed, rest) = pattern.split_at(start);
                let is_dotted = fixed.ends_with('.') || rest.starts_with("*.") || segment == ">";
                let separator = if is_dotted && separators.contains(&'.') { '.' } else { '/' };
                return Self { fixed: fixed.to_owned(), separator: Some(separator) };
            }
            start += segment.len() + 1;
        }
        Self { fixed: pattern.to_owned(), separator: None }
    }

    fn of_remote(address: &Address) -> Self {
        match address.is_stomp() {
            true => Self::new(&address.destination, &['/', '.'], &["*", "**", ">", "#"]),
            false => Self::new(unshared(&address.destination), &['/'], &["+", "#"]),
        }
    }

    /// The name that has no tail.
    fn root(&self) -> &str {
        self.separator.and_then(|separator| self.fixed.strip_suffix(separator)).unwrap_or(&self.fixed)
    }

    /// The segments of the tail.
    fn tail<'a>(&self, name: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
        let tail = self.separator.zip(name.strip_prefix(&self.fixed));
        tail.into_iter().flat_map(|(separator, tail)| tail.split(separator))
    }
}

/// The filter of an MQTT subscription, which may be `$share/GROUP/FILTER`.
pub(crate) fn unshared(filter: &str) -> &str {
    filter.strip_prefix("$share/").and_then(|rest| rest.split_once('/')).map_or(filter, |(_, filter)| filter)
}

/// Where a source's messages are published.
#[derive(Clone, Debug)]
pub(crate) struct Inwards {
    source: Stem,
    is_stomp: bool,
    pub(crate) to: String,
}

impl Inwards {
    pub(crate) fn new(source: &Address, to: &str) -> Self {
        Self { source: Stem::of_remote(source), is_stomp: source.is_stomp(), to: to.to_owned() }
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.source.tail(name).fold(self.to.clone(), |path, segment| match self.is_stomp {
            true => path + "/" + segment,
            false => path + "/" + &segment.replace('*', "\\*"),
        })
    }
}

/// Where a pattern's messages are sent.
#[derive(Clone, Debug)]
pub(crate) struct Outwards {
    from: Stem,
    target: Stem,
    is_stomp: bool,
}

impl Outwards {
    pub(crate) fn new(pattern: &str, address: &Address) -> Self {
        let (mut from, mut target) = (Stem::new(pattern, &['/'], &["*", "**"]), Stem::of_remote(address));
        if target.fixed.is_empty() && target.separator.is_none() {
            from = Stem { fixed: String::new(), separator: Some('/') };
            target = Stem { fixed: if address.is_stomp() { "/topic/" } else { "" }.to_owned(), separator: Some('/') };
        } else if target.fixed.ends_with('/') {
            target.separator.get_or_insert('/');
        }
        Self { from, target, is_stomp: address.is_stomp() }
    }

    /// The error says why no name stands for the path.
    pub(crate) fn name(&self, path: &str) -> Result<String, String> {
        let Some(separator) = self.target.separator else { return Ok(self.target.fixed.clone()) };
        let mut tail = self.from.tail(path).collect::<Vec<_>>().join(&separator.to_string());
        if tail.is_empty() && !path.ends_with('/') {
            match self.target.root() {
                "" | "/topic" | "/topic/" | "/queue" | "/queue/" => tail = path.replace('/', &separator.to_string()),
                root => return Ok(root.to_owned()),
            }
        }
        // ActiveMQ would read these as a list of destinations, as wildcards or as options.
        let special: &[char] = if self.is_stomp { &[',', '*', '>', '?'] } else { &['+', '#'] };
        match tail.chars().find(|character| special.contains(character)) {
            Some(character) => Err(format!("its path holds `{character}`, which no name at the target may")),
            None => Ok(self.target.fixed.clone() + &tail.replace("\\*", "*")),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn path(source: &str, name: &str) -> String {
        Inwards::new(&source.parse().unwrap(), "in/a").path(name)
    }

    fn name(pattern: &str, target: &str, path: &str) -> String {
        Outwards::new(pattern, &target.parse().unwrap()).name(path).unwrap_or_else(|reason| reason)
    }

    #[test]
    fn what_lies_below_a_sources_wildcard_lies_below_the_path() {
        assert_eq!(path("mqtt://h/sensors/#", "sensors/7/temp"), "in/a/7/temp");
        assert_eq!(path("mqtt://h/sensors/#", "sensors"), "in/a");
        assert_eq!(path("mqtt://h/$share/g/sensors/+/temp", "sensors/*/temp"), "in/a/\\*/temp");
        assert_eq!(path("mqtt://h/#", "/x.y"), "in/a//x.y");
        assert_eq!(path("mqtt://h/one/topic", "one/topic"), "in/a");
        assert_eq!(path("stomp://h/topic/darwin.pushport-v16", "/topic/darwin.pushport-v16"), "in/a");
        assert_eq!(path("stomp://h/topic/rail.>", "/topic/rail.north.7"), "in/a/north/7");
        assert_eq!(path("stomp://h/topic/rail/**", "/topic/rail/v1.2/7"), "in/a/v1.2/7");
    }

    #[test]
    fn a_target_takes_the_tail_only_if_it_has_a_wildcard_or_no_name() {
        assert_eq!(name("a/**", "mqtt://h/out", "a/b/c"), "out");
        assert_eq!(name("a/**", "mqtt://h/out/#", "a/b/c"), "out/b/c");
        assert_eq!(name("a/**", "mqtt://h/out/", "a/b/c"), "out/b/c");
        assert_eq!(name("a/**", "mqtt://h/out/#", "a"), "out");
        assert_eq!(name("a/**", "mqtt://h/#", "a"), "a");
        assert_eq!(name("a/**", "mqtt://h", "a/b/c"), "a/b/c");
        assert_eq!(name("a/**", "stomp://h", "a/b"), "/topic/a/b");
        assert_eq!(name("a/*/c", "stomp://h/queue/out.>", "a/b/c"), "/queue/out.b.c");
        assert!(name("a/**", "mqtt://h/out/#", "a/c++").contains("`+`"));
        assert!(name("a/**", "stomp://h/topic/out.>", "a/b,queue:c").contains("`,`"));
    }

    proptest! {
        #[test]
        fn an_mqtt_name_comes_back_as_it_went(tail in "(/[a-b.*\\\\é]{0,3}){0,4}") {
            let topic = format!("sensors{tail}");
            let there = path("mqtt://h/sensors/#", &topic);
            prop_assert!(tidings_wire::check_path(&there).is_ok());
            prop_assert_eq!(name("in/a/**", "mqtt://h/sensors/#", &there), topic);
        }
    }
}
