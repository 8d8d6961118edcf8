//! Sends files and folders through a Tidings cloud.
