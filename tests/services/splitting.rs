//! `pub --split`
