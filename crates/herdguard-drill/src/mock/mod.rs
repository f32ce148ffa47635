//! The faulty mock API. It has a thread of its own, so that the runner's work does not blur its
//! timings, and a port for each copy of the program, so that their calls can be told apart.

mod answer;
mod content;
mod record;
mod staging;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use answer::Reset;
use herdguard_core::policy::CallPolicy;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
pub use record::MAX_CALLS;
use record::Recorder;
pub use staging::Staging;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use crate::background::Background;
use crate::success::Successes;

/// On each port. Others wait to be accepted.
const MAX_CONNECTIONS: usize = 10_000;

const COLD_SLOTS: usize = 2;
const BREATHER: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    Healthy,
    Status(u16),
    Reset,
    Hang,
    SlowBody,
    Closed,
    Cold { from: f64, until: f64 },
}

pub struct Shared {
    pub recorder: Arc<Recorder>,
    /// The process that now stands behind each port.
    pub processes: Vec<AtomicUsize>,
    pub staging_problem: Mutex<Option<String>>,
    /// The first request that got the built-in answer, though the user supplied others.
    pub unmatched: OnceLock<Arc<str>>,
    mode: watch::Sender<Mode>,
    /// How many ports are listening.
    listening: watch::Sender<usize>,
    staging: Option<Arc<Staging>>,
    successes: Arc<Successes>,
    policy: CallPolicy,
    cold_slots: Semaphore,
}

impl Shared {
    async fn recovery(&self) {
        // It fails only without a sender, and `self` holds that.
        let _ = self.mode.subscribe().wait_for(|mode| *mode == Mode::Healthy).await;
    }
}

pub struct Mock {
    pub addresses: Vec<SocketAddr>,
    pub shared: Arc<Shared>,
    _thread: Background,
}

impl Mock {
    /// Listens on each of `ports`, of which 0 is any.
    pub fn start(
        ports: &[u16],
        staging: Option<Arc<Staging>>,
        successes: Arc<Successes>,
    ) -> io::Result<Self> {
        let thread = Background::start("mock")?;
        let runtime = &thread.handle;
        let shared = Arc::new(Shared {
            recorder: Recorder::new(),
            processes: ports.iter().map(|_| AtomicUsize::new(0)).collect(),
            staging_problem: Mutex::default(),
            mode: watch::Sender::new(Mode::Healthy),
            listening: watch::Sender::new(ports.len()),
            unmatched: OnceLock::new(),
            staging,
            successes,
            policy: CallPolicy::default(),
            cold_slots: Semaphore::new(COLD_SLOTS),
        });
        let mut addresses = Vec::new();
        for (copy, &port) in ports.iter().enumerate() {
            let _within = runtime.enter();
            let listener = listen((Ipv4Addr::LOCALHOST, port).into())?;
            let address = listener.local_addr()?;
            runtime.spawn(keep_port(Arc::clone(&shared), copy, listener, address));
            addresses.push(address);
        }
        runtime.spawn(Arc::clone(&shared.recorder).watch_for_stalls());
        Ok(Self { addresses, shared, _thread: thread })
    }

    /// Returns once the ports have closed or opened, or fails if another program has taken one.
    pub fn set(&self, mode: Mode) -> io::Result<()> {
        self.shared.mode.send_replace(mode);
        let wanted = if mode == Mode::Closed { 0 } else { self.addresses.len() };
        for _ in 0..500 {
            if *self.shared.listening.borrow() == wanted {
                return Ok(());
            }
            std::thread::sleep(BREATHER);
        }
        Err(io::Error::other("the mock's port was taken while it was closed"))
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    bind(address)?.listen(1024)
}

async fn keep_port(shared: Arc<Shared>, copy: usize, mut open: TcpListener, address: SocketAddr) {
    let mut mode = shared.mode.subscribe();
    loop {
        let serve = |stream| connection(Arc::clone(&shared), copy, stream);
        tokio::select! {
            () = accept(open, serve) => {}
            _ = mode.wait_for(|mode| *mode == Mode::Closed) => {}
        }
        // A socket that is bound but not listening refuses, and keeps the port from being given out.
        let held = bind(address);
        shared.listening.send_modify(|count| *count -= 1);
        let _ = mode.wait_for(|mode| *mode != Mode::Closed).await;
        match held.and_then(|held| held.listen(1024)).or_else(|_| listen(address)) {
            Ok(listener) => open = listener,
            Err(_) => return,
        }
        shared.listening.send_modify(|count| *count += 1);
    }
}

/// Serves for ever. Dropping it closes the port and its connections.
pub async fn accept<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(serve(stream))),
                Err(_) => tokio::time::sleep(BREATHER).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn connection(shared: Arc<Shared>, copy: usize, stream: TcpStream) {
    speak_http(stream, move |request| answer::answer(Arc::clone(&shared), copy, request)).await;
}

/// An answer of `Reset` resets the connection.
pub async fn speak_http<F, B>(
    mut stream: TcpStream,
    answer: impl Fn(http::Request<hyper::body::Incoming>) -> F,
) where
    F: Future<Output = Result<http::Response<B>, Reset>>,
    B: hyper::body::Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>> + 'static,
{
    // Both settings fail only on a connection that has already gone.
    let _ = stream.set_nodelay(true);
    let served =
        http1::Builder::new().serve_connection(TokioIo::new(&mut stream), service_fn(answer));
    if served.await.is_err_and(|error| error.is_user()) {
        let _ = stream.set_zero_linger();
    }
}
