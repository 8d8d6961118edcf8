//! The corrected clock.
