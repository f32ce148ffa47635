//! A guard inside another command's process.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;

use herdguard_config::Config;
use tokio::sync::mpsc;

use crate::alerts::Report;
use crate::error::ServeError;
use crate::orders::Order;
use crate::reporters::Reporters;
use crate::server;
use crate::shared::Shared;
use crate::tally::{self, Tally};
use crate::{admin, wire};

/// It runs on threads of its own and handles no signals. Dropping it drains and stops it.
pub struct Embedded {
    pub calls: SocketAddr,
    pub admin: SocketAddr,
    shared: Arc<Shared>,
    reporters: Arc<Reporters>,
    orders: mpsc::UnboundedSender<Order>,
    thread: Option<JoinHandle<Result<(), ServeError>>>,
}

impl Embedded {
    /// Returns once it is listening.
    pub fn start(config: Config) -> Result<Self, ServeError> {
        let (orders, ordered) = mpsc::unbounded_channel();
        let (listening, addresses) = std::sync::mpsc::channel();
        let thread = std::thread::Builder::new().name("guard".to_owned()).spawn(move || {
            let tell = move |addresses, shared, reporters| {
                listening.send((addresses, shared, reporters)).unwrap_or_default()
            };
            server::block_on(server::run(config, None, ordered, tell))
        })?;
        match addresses.recv() {
            Ok(([calls, admin], shared, reporters)) => {
                Ok(Self { calls, admin, shared, reporters, orders, thread: Some(thread) })
            }
            Err(_) => Err(match thread.join() {
                Ok(Err(error)) => error,
                _ => io::Error::other("the guard stopped as it started").into(),
            }),
        }
    }

    pub fn as_proxy(&self) -> wire::Proxy {
        admin::as_proxy(&self.shared.settings.load(), self.calls)
    }

    /// What each upstream has seen so far.
    pub fn tallies(&self) -> Vec<Tally> {
        tally::all(&self.shared)
    }

    pub fn status(&self) -> wire::Status {
        admin::status(&self.shared)
    }

    pub fn firing_alerts(&self) -> Vec<Report> {
        self.reporters.alerts.firing()
    }

    /// Stops it, and gives its last figures. Those include the calls that the stop has cut.
    pub fn finish(mut self) -> (Vec<Tally>, wire::Status) {
        self.stop();
        (self.tallies(), self.status())
    }

    fn stop(&mut self) {
        // It fails only if the guard has already stopped.
        let _ = self.orders.send(Order::Stop);
        drop(self.thread.take().map(JoinHandle::join));
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.stop();
    }
}
