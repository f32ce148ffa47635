//! A thread that serves callers, with a runtime and connection pools of its own.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{Notify, OwnedSemaphorePermit, mpsc, watch};
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::connection;
use crate::dispatch::Entry;
use crate::net::batched_io::{self, BatchedStream, Traffic};
use crate::net::socket::{Side, Socket};
use crate::outbound::Pools;
use crate::settings::{Port, Settings};

const SWEEP_EVERY: Duration = Duration::from_secs(5);

/// Tasks that run between two looks at the sockets. The usual 61 would split a batch.
const TASKS_A_TURN: u32 = 256;

/// A connection on its way to a worker. Its permit is what bounds the channel.
pub struct Accepted {
    pub socket: std::net::TcpStream,
    pub port: Port,
    pub permit: OwnedSemaphorePermit,
}

pub struct Worker {
    settings: Arc<ArcSwap<Settings>>,
    pools: Pools,
    is_stopping: Cell<bool>,
    stop: Notify,
}

impl Worker {
    /// The thread ends, and cuts what is still open, when the last sender is dropped.
    pub fn spawn(
        settings: Arc<ArcSwap<Settings>>,
        stopping: watch::Receiver<bool>,
    ) -> io::Result<(mpsc::UnboundedSender<Accepted>, JoinHandle<()>)> {
        let (sender, connections) = mpsc::unbounded_channel();
        let (failure, failed) = std::sync::mpsc::channel();
        let thread = std::thread::Builder::new().name("worker".to_owned()).spawn(move || {
            let mut builder = Builder::new_current_thread();
            builder.enable_all().event_interval(TASKS_A_TURN);
            let runtime = match builder.build_local(LocalOptions::default()) {
                Ok(runtime) => runtime,
                Err(error) => return failure.send(error).unwrap_or_default(),
            };
            drop(failure);
            let (pools, is_stopping, stop) = Default::default();
            runtime.block_on(
                Rc::new(Self { settings, pools, is_stopping, stop }).run(connections, stopping),
            );
            // A name lookup that hangs must not hold the exit up.
            runtime.shutdown_background();
        })?;
        failed.recv().map_or(Ok((sender, thread)), Err)
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.load_full()
    }

    pub(super) fn pools(&self) -> &Pools {
        &self.pools
    }

    async fn run(
        self: Rc<Self>,
        mut connections: mpsc::UnboundedReceiver<Accepted>,
        mut stopping: watch::Receiver<bool>,
    ) {
        let mut sweeps = tokio::time::interval(SWEEP_EVERY);
        loop {
            tokio::select! {
                accepted = connections.recv() => match accepted {
                    Some(accepted) => self.serve(accepted),
                    None => return,
                },
                _ = sweeps.tick() => self.pools.sweep(Instant::now()),
                () = async { drop(stopping.wait_for(|&it| it).await) }, if !self.is_stopping() => {
                    // A connection whose request is still unread would be closed as idle.
                    batched_io::catch_up().await;
                    self.is_stopping.set(true);
                    self.stop.notify_waiters();
                }
            }
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.get()
    }

    /// Ends once the guard has been told to stop.
    pub async fn stopping(&self) {
        if !self.is_stopping() {
            self.stop.notified().await;
        }
    }

    fn serve(self: &Rc<Self>, Accepted { socket, port, permit }: Accepted) {
        let Ok(socket) = TcpStream::from_std(socket) else { return };
        let side = Side::Caller { _counted: permit };
        let stream = Socket::new(
            BatchedStream::new(socket, Traffic::Requests),
            side,
            self.settings().longest_idle,
        );
        spawn_local(connection::serve(Rc::clone(self), stream, Entry::Listener(port)));
    }
}
