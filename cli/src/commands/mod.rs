//! A module a command: its arguments, with the help that they print, and its `run`.

pub(crate) mod apply;
pub(crate) mod bench;
pub(crate) mod client;
pub(crate) mod cloud;
pub(crate) mod demo;
pub(crate) mod discover;
pub(crate) mod durable;
pub(crate) mod get;
pub(crate) mod matching;
pub(crate) mod publish;
pub(crate) mod replay;
pub(crate) mod reply;
pub(crate) mod request;
pub(crate) mod serve;
pub(crate) mod store;
pub(crate) mod subscribe;
pub(crate) mod subscription;
pub(crate) mod topic;
pub(crate) mod why;
