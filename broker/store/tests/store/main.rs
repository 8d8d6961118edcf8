//! The store's tests, through its public API.

#![cfg(test)]

mod backup;
mod check;
mod checkpoint;
mod conformance;
mod damage;
mod faults;
mod folder;
mod full_disk;
mod model;
mod raft_log;
mod support;
mod test_disk;
