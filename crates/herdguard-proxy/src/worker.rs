//! A thread that serves callers, with a runtime and connection pools of its own.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::Instant;

use crate::connection;
use crate::dispatch::Entry;
use crate::server::Shared;
use crate::settings::{Port, Settings, Target};
use crate::socket::{Side, Socket};
use crate::upstream::Pool;

const SWEEP_EVERY: Duration = Duration::from_secs(5);

/// A connection on its way to a worker. Its permit is what bounds the channel.
pub struct Accepted {
    pub socket: std::net::TcpStream,
    pub port: Port,
    pub permit: OwnedSemaphorePermit,
}

pub struct Worker {
    shared: Arc<Shared>,
    pools: RefCell<HashMap<u64, Rc<Pool>>>,
}

impl Worker {
    /// The thread ends, and cuts what is still open, when the last sender is dropped.
    pub fn spawn(
        shared: Arc<Shared>,
    ) -> io::Result<(mpsc::UnboundedSender<Accepted>, JoinHandle<()>)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (sender, connections) = mpsc::unbounded_channel();
        let thread = std::thread::Builder::new().name("worker".to_owned()).spawn(move || {
            let worker = Rc::new(Self { shared, pools: RefCell::default() });
            LocalSet::new().block_on(&runtime, worker.run(connections));
            // A name lookup that hangs must not hold the exit up.
            runtime.shutdown_background();
        })?;
        Ok((sender, thread))
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.shared.settings.load_full()
    }

    pub fn pool(&self, target: &Target) -> Rc<Pool> {
        Rc::clone(self.pools.borrow_mut().entry(target.id).or_default())
    }

    async fn run(self: Rc<Self>, mut connections: mpsc::UnboundedReceiver<Accepted>) {
        let mut sweeps = tokio::time::interval(SWEEP_EVERY);
        loop {
            tokio::select! {
                accepted = connections.recv() => match accepted {
                    Some(accepted) => self.serve(accepted),
                    None => return,
                },
                _ = sweeps.tick() => self.sweep(),
            }
        }
    }

    fn sweep(&self) {
        let now = Instant::now();
        let in_use = |pool: &Rc<Pool>| Rc::strong_count(pool) + Rc::weak_count(pool) > 1;
        self.pools.borrow_mut().retain(|_, pool| pool.sweep(now) || in_use(pool));
    }

    /// Ends once the guard has been told to stop.
    pub async fn stopping(&self) {
        // It fails only if the sender is gone, and `shared` keeps that.
        let _ = self.shared.stopping.subscribe().wait_for(|&stopping| stopping).await;
    }

    fn serve(self: &Rc<Self>, Accepted { socket, port, permit }: Accepted) {
        let Ok(socket) = TcpStream::from_std(socket) else { return };
        let side = Side::Caller { _counted: permit };
        let stream = Socket::new(socket, side, self.settings().longest_idle);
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
