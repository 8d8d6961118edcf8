//! Cutting a large body into fragments, and joining them again.
