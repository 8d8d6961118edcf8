//! What a subscriber's grants allow it to see.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

use tidings_wire::{DEAD_LETTERS, Headers, PathError, Pattern, Scope, topic_of};

use crate::FilterError;
use crate::condition::with_text;
use crate::patterns::PatternSet;

/// The header in which a dead letter names the path that it came from.
const ORIGIN: &str = "dead-path";

/// A [`Scope`], compiled for one subscription's pattern.
#[derive(Debug)]
pub(crate) struct Confines {
    paths: PatternSet,
    origins: Option<PatternSet>,
    /// One of `paths` covers the whole pattern, as is usual, so that no message's path needs checking.
    covers_pattern: bool,
    /// The part of the pattern outside which nothing is allowed.
    span: Pattern,
    /// Spares each topic's index the hashing of thousands of patterns.
    digest: u64,
}

impl Confines {
    pub(crate) fn compile(scope: &Scope, pattern: &Pattern) -> Result<Self, FilterError> {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let compile = |texts: &[String]| match texts.iter().map(|text| text.parse()).collect::<Result<_, PathError>>() {
            Ok(patterns) => Ok(PatternSet::new(patterns)),
            Err(error) => Err(FilterError::new("scope", None, error.to_string())),
        };
        let (paths, origins) = (compile(&scope.paths)?, scope.origins.as_deref().map(compile).transpose()?);
        let covers_pattern = paths.patterns().iter().any(|path| path.covers(pattern));
        Ok(Self { span: paths.span_within(pattern), paths, origins, covers_pattern, digest: HASHER.hash_one(scope) })
    }

    pub(crate) fn written(&self) -> Scope {
        let texts = |set: &PatternSet| set.patterns().iter().map(Pattern::to_string).collect();
        Scope { paths: texts(&self.paths), origins: self.origins.as_ref().map(texts) }
    }

    pub(crate) fn span(&self) -> &Pattern {
        &self.span
    }

    /// Whether a message that the subscription's pattern selects is allowed.
    pub(crate) fn admit(&self, path: &str, headers: Headers<'_>) -> bool {
        (self.covers_pattern || self.paths.matches(path)) && self.admit_origin(path, headers)
    }

    /// Whether a message is allowed, be it within the pattern or not.
    pub(crate) fn admit_any(&self, path: &str, headers: Headers<'_>) -> bool {
        self.paths.matches(path) && self.admit_origin(path, headers)
    }

    /// Anywhere else the header is a publisher's, who must not be able to hide a message with it.
    fn admit_origin(&self, path: &str, headers: Headers<'_>) -> bool {
        // One that has died twice has two.
        let comes_from = |origins: &PatternSet| {
            headers.filter(|&(name, _)| name == ORIGIN).all(|(_, origin)| {
                with_text(origin, |text| str::from_utf8(text).is_ok_and(|origin| origins.matches(origin)))
            })
        };
        self.origins.as_ref().filter(|_| topic_of(path) == DEAD_LETTERS).is_none_or(comes_from)
    }

    /// Whether something is allowed that `pattern`, which reaches `topic`, selects there.
    pub(crate) fn reach(&self, topic: &str, pattern: &Pattern) -> bool {
        self.paths.reaching(topic).any(|path| path.overlaps(pattern))
    }

    fn patterns(&self) -> (&[Pattern], Option<&[Pattern]>) {
        (self.paths.patterns(), self.origins.as_ref().map(PatternSet::patterns))
    }
}

impl PartialEq for Confines {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest && self.patterns() == other.patterns()
    }
}

impl Hash for Confines {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.digest);
    }
}
