//! Selects sealed messages by their routing tokens.

use tidings_wire::{Blind, Limits, Seal};

use crate::filter::MAX_SIZE;
use crate::{Filter, FilterError};

/// A [`Blind`], compiled.
#[derive(Debug, PartialEq, Hash)]
pub(crate) struct Sieve {
    written: Blind,
    /// In order and once each, as are the tokens.
    keys: Box<[u64]>,
    tokens: Box<[u64]>,
}

impl Sieve {
    pub(crate) fn compile(blind: &Blind, limits: &Limits) -> Result<Self, FilterError> {
        // Conditions that fit the limit in clear must fit when they are quoted, encrypted and spelt as text.
        let longest = limits.filter_size.min(MAX_SIZE).saturating_mul(4).saturating_add(1024);
        let sizes = [
            (blind.keys.len(), Filter::MAX_BLIND_KEYS, "keys", "leave out those met longest ago"),
            (blind.tokens.len(), Filter::MAX_BLIND_TOKENS, "routing tokens", "name fewer keys"),
            (blind.conditions.len(), longest, "bytes", "shorten them (the setting is limits.filter_size)"),
        ];
        if let Some((size, limit, what, remedy)) = sizes.into_iter().find(|&(size, limit, ..)| size > limit) {
            let message = format!("{size} {what} pass the limit of {limit}; {remedy}");
            return Err(FilterError::new("sealed conditions", None, message));
        }
        Ok(Self { written: blind.clone(), keys: set_of(&blind.keys), tokens: set_of(&blind.tokens) })
    }

    pub(crate) fn written(&self) -> &Blind {
        &self.written
    }

    pub(crate) fn keys(&self) -> &[u64] {
        &self.keys
    }

    pub(crate) fn tokens(&self) -> &[u64] {
        &self.tokens
    }

    pub(crate) fn passes(&self, seal: &Seal<'_>) -> bool {
        seal.untagged
            || self.keys.binary_search(&seal.key).is_err()
            || seal.tokens().any(|token| self.tokens.binary_search(&token).is_ok())
    }
}

fn set_of(numbers: &[u64]) -> Box<[u64]> {
    let mut set = numbers.to_vec();
    set.sort_unstable();
    set.dedup();
    set.into()
}
