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
use crate::dispatch::{Entry, Peer};
use crate::net::batched_io::{self, BatchedStream, Traffic};
use crate::net::lookup::MAX_LOOKUPS;
use crate::net::socket::{Side, Socket};
use crate::outbound::Pools;
use crate::settings::{Port, Settings};

const SWEEP_EVERY: Duration = Duration::from_secs(5);

/// Tasks that run between two looks at the sockets. The usual 61 would split a batch.
const TASKS_A_TURN: u32 = 256;

/// tokio's default, kept free for the lookups of hosts that no pattern matches.
const BLOCKING_THREADS: usize = 512;

/// A connection on its way to a worker. Its permit is what bounds the channel.
pub struct Accepted {
    pub socket: std::net::TcpStream,
    pub port: Port,
    pub permit: OwnedSemaphorePermit,
}

/// How far the guard is from its exit. It only moves forward.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    #[default]
    Serving,
    /// Callers are told to reconnect: by `Connection: close` on their next response, or by GOAWAY.
    /// An idle HTTP/1 connection stays open, as its caller may be sending a request just then.
    Redirecting,
    /// Each connection is closed as soon as it is idle.
    Closing,
}

pub struct Worker {
    settings: Arc<ArcSwap<Settings>>,
    pools: Pools,
    stage: Cell<Stage>,
    stage_changed: Notify,
}

impl Worker {
    /// The thread ends, and cuts what is still open, when the last sender is dropped.
    pub fn spawn(
        settings: Arc<ArcSwap<Settings>>,
        stages: watch::Receiver<Stage>,
    ) -> io::Result<(mpsc::UnboundedSender<Accepted>, JoinHandle<()>)> {
        let (sender, connections) = mpsc::unbounded_channel();
        let (failure, failed) = std::sync::mpsc::channel();
        let thread = std::thread::Builder::new().name("worker".to_owned()).spawn(move || {
            let mut builder = Builder::new_current_thread();
            builder.enable_all().event_interval(TASKS_A_TURN);
            builder.max_blocking_threads(BLOCKING_THREADS + MAX_LOOKUPS);
            let runtime = match builder.build_local(LocalOptions::default()) {
                Ok(runtime) => runtime,
                Err(error) => return failure.send(error).unwrap_or_default(),
            };
            drop(failure);
            let (pools, stage, stage_changed) = Default::default();
            runtime.block_on(
                Rc::new(Self { settings, pools, stage, stage_changed }).run(connections, stages),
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
        mut stages: watch::Receiver<Stage>,
    ) {
        let mut sweeps = tokio::time::interval(SWEEP_EVERY);
        loop {
            tokio::select! {
                accepted = connections.recv() => match accepted {
                    Some(accepted) => self.serve(accepted),
                    None => return,
                },
                _ = sweeps.tick() => self.pools.sweep(Instant::now()),
                Ok(()) = stages.changed() => {
                    let stage = *stages.borrow_and_update();
                    // A connection whose request is still unread would be closed as idle.
                    batched_io::catch_up().await;
                    self.stage.set(stage);
                    self.stage_changed.notify_waiters();
                }
            }
        }
    }

    pub fn stage(&self) -> Stage {
        self.stage.get()
    }

    pub async fn reached(&self, stage: Stage) {
        while self.stage() < stage {
            self.stage_changed.notified().await;
        }
    }

    fn serve(self: &Rc<Self>, Accepted { socket, port, permit }: Accepted) {
        let Ok(socket) = TcpStream::from_std(socket) else { return };
        let settings = self.settings();
        let address = socket.peer_addr().ok().map(|address| address.ip().to_canonical());
        let (peer, entry) = (Peer::new(address, settings.tls.is_some()), Entry::Listener(port));
        let (worker, stall_timeout) = (Rc::clone(self), settings.longest_idle);
        let wrap = move |socket| {
            let side = Side::Caller { _counted: permit };
            Socket::new(BatchedStream::new(socket, Traffic::Requests), side, stall_timeout)
        };
        let Some(tls) = settings.tls.clone() else {
            spawn_local(connection::serve(worker, wrap(socket), entry, peer));
            return;
        };
        // The handshake is boxed, so that its state takes no room for the life of the connection.
        let handshake =
            Box::pin(async move { tls.accept(socket, wrap).await.map(connection::boxed) });
        spawn_local(connection::serve_after(worker, handshake, entry, peer));
    }
}
