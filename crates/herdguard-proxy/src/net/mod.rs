//! Sockets, addresses and timers, for the connections on both sides.

pub mod alarm;
pub mod batched_io;
pub mod dial;
pub mod inherited;
pub mod listener;
pub mod lookup;
pub mod mending;
mod origin;
mod public;
pub mod reach;
mod site;
pub mod socket;
pub mod tls;

pub use self::origin::{Origin, bare_host};
pub use self::site::Site;

/// Runs HTTP/2's streams on the thread of their connection.
#[derive(Clone, Copy)]
pub struct Local;

impl<F: Future + 'static> hyper::rt::Executor<F> for Local {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}
