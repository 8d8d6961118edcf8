//! Deflating and inflating, within bounds.
