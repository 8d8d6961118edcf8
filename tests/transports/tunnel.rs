//! `tidings tunnel`.
