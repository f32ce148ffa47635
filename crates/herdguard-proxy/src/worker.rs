//! A thread that serves callers, with a runtime and connection pools of its own.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{Notify, OwnedSemaphorePermit, mpsc, watch};
use tokio::task::spawn_local;
use tokio::time::Instant;

use crate::connection;
use crate::dispatch::Entry;
use crate::settings::{Port, Settings, Target};
use crate::socket::{Side, Socket};
use crate::upstream::Pool;
use crate::wires::{self, Brings, Wire};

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
    pools: RefCell<HashMap<u64, Rc<Pool>>>,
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

    pub fn pool(&self, target: &Target) -> Rc<Pool> {
        Rc::clone(self.pools.borrow_mut().entry(target.id).or_default())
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
                _ = sweeps.tick() => self.sweep(),
                () = async { drop(stopping.wait_for(|&it| it).await) }, if !self.is_stopping() => {
                    // A connection whose request is still unread would be closed as idle.
                    wires::catch_up().await;
                    self.is_stopping.set(true);
                    self.stop.notify_waiters();
                }
            }
        }
    }

    fn sweep(&self) {
        let now = Instant::now();
        let in_use = |pool: &Rc<Pool>| Rc::strong_count(pool) + Rc::weak_count(pool) > 1;
        self.pools.borrow_mut().retain(|_, pool| pool.sweep(now) || in_use(pool));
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
        let stream =
            Socket::new(Wire::new(socket, Brings::Requests), side, self.settings().longest_idle);
        spawn_local(connection::serve(Rc::clone(self), stream, Entry::Listener(port)));
    }
}

/// Runs HTTP/2's streams on the thread of their connection.
#[derive(Clone, Copy)]
pub struct Local;

impl<F: Future + 'static> hyper::rt::Executor<F> for Local {
    fn execute(&self, future: F) {
        spawn_local(future);
    }
}
