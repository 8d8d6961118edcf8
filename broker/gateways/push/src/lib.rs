//! The webhooks of Tidings.
