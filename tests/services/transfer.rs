//! `send` and `receive`
