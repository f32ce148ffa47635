//! A guard inside another command's process.

use std::io;
use std::net::SocketAddr;
use std::thread::JoinHandle;

use herdguard::config::Config;
use tokio::sync::mpsc;

use crate::server::{self, Order, ServeError};

/// It runs on threads of its own and handles no signals. Dropping it drains and stops it.
pub struct Embedded {
    pub calls: SocketAddr,
    pub admin: SocketAddr,
    orders: mpsc::UnboundedSender<Order>,
    thread: Option<JoinHandle<Result<(), ServeError>>>,
}

impl Embedded {
    /// Returns once it is listening.
    pub fn start(config: Config) -> Result<Self, ServeError> {
        let (orders, ordered) = mpsc::unbounded_channel();
        let (listening, addresses) = std::sync::mpsc::channel();
        let thread = std::thread::Builder::new().name("guard".to_owned()).spawn(move || {
            let tell = move |addresses| listening.send(addresses).unwrap_or_default();
            server::block_on(server::run(config, ordered, tell))
        })?;
        match addresses.recv() {
            Ok([calls, admin]) => Ok(Self { calls, admin, orders, thread: Some(thread) }),
            Err(_) => Err(match thread.join() {
                Ok(Err(error)) => error,
                _ => io::Error::other("the guard stopped as it started").into(),
            }),
        }
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        // It fails only if the guard has already stopped.
        let _ = self.orders.send(Order::Stop);
        drop(self.thread.take().map(JoinHandle::join));
    }
}
