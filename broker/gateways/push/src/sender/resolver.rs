//! Looks up hosts' names without using up the threads that the broker's disks need too.
//!
//! A lookup blocks a thread and cannot be cancelled, so it goes on after its request has timed out. Whoever owns a name
//! can make that last.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore};

/// For the whole process.
static THREADS: Semaphore = Semaphore::const_new(64);

/// It and its clones make one lookup at a time.
#[derive(Clone, Default)]
pub(super) struct Resolver(Arc<Mutex<()>>);

impl Resolver {
    pub(super) async fn look_up(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let name = (host.to_owned(), port);
        self.in_turn(move || name.to_socket_addrs().map(Vec::from_iter)).await?
    }

    async fn in_turn<T: Send + 'static>(&self, lookup: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        let turn = (self.0.clone().lock_owned().await, THREADS.acquire().await);
        let running = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            lookup()
        });
        running.await.map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_lookup_that_is_given_up_keeps_its_turn_until_it_ends_and_delays_no_other_resolver() {
        let (resolver, (answer, answered)) = (Resolver::default(), std::sync::mpsc::channel::<()>());
        assert!(resolver.in_turn(move || answered.recv()).now_or_never().is_none());

        assert!(resolver.0.try_lock().is_err());
        assert_eq!(Resolver::default().in_turn(|| 1).await.unwrap(), 1);
        drop(answer);
        assert_eq!(resolver.in_turn(|| 2).await.unwrap(), 2);
    }
}
