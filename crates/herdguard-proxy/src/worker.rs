//! A thread that serves callers, with a runtime and connection pools of its own.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, timeout_at};

use crate::body::CallerBody;
use crate::server::Shared;
use crate::settings::{Port, Settings, Target};
use crate::socket::{Side, Socket};
use crate::upstream::Pool;
use crate::{forward, listener};

const SWEEP_EVERY: Duration = Duration::from_secs(5);

/// A caller that connected just before a stop has this long to send its request.
const FIRST_REQUEST: Duration = Duration::from_secs(1);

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
                    Some(accepted) => drop(spawn_local(Rc::clone(&self).serve(accepted))),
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

    async fn serve(self: Rc<Self>, Accepted { socket, port, permit }: Accepted) {
        let Ok(socket) = TcpStream::from_std(socket) else { return };
        let stream =
            Socket::new(socket, Side::Caller { _counted: permit }, self.settings().longest_idle);
        let (opened, used) = (Instant::now(), Cell::new(false));
        let (worker, port) = (&*self, &port);
        // Boxed, so that an idle connection does not carry a call's worth of memory.
        let service = service_fn(|request: http::Request<Incoming>| {
            used.set(true);
            let response = forward::handle(worker, port, request.map(CallerBody::from));
            Box::pin(async { Ok::<_, Infallible>(response.await) })
        });
        let connection = listener::http1()
            .preserve_header_case(true)
            .title_case_headers(true)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        let mut connection = pin!(connection);
        let mut stopping = self.shared.stopping.subscribe();
        // A connection's errors are its caller's doing, and hyper has answered those it can.
        tokio::select! {
            biased;
            _ = &mut connection => return,
            _ = stopping.wait_for(|&stopping| stopping) => {}
        }
        if !used.get() && timeout_at(opened + FIRST_REQUEST, &mut connection).await.is_ok() {
            return;
        }
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
