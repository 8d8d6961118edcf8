//! The Python binding of the Tidings SDK.
