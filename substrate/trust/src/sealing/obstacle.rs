//! Why a record cannot be protected or opened.

use std::fmt::Display;

use tidings_wire::admin::Signer;
use tidings_wire::{Code, Refusal};

/// Why a record cannot be protected or opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    /// The wallet lacks a grant, a charter, a key or a card. Pull credentials, and try once more.
    #[error("{otherwise}")]
    Missing {
        /// Whose card to ask for.
        card: Option<Signer>,
        /// What to report if that does not help.
        otherwise: Refusal,
    },
    /// No credentials would help.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Obstacle {
    pub(super) fn missing(code: Code, cause: impl Display) -> Self {
        Self::Missing { card: None, otherwise: Refusal::new(code, cause) }
    }
}

impl From<Obstacle> for Refusal {
    fn from(obstacle: Obstacle) -> Self {
        let (Obstacle::Missing { otherwise: refusal, .. } | Obstacle::Refused(refusal)) = obstacle;
        refusal
    }
}
