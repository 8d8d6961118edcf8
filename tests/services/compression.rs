//! Compressed messages and links.
