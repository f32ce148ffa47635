//! Starting, running and stopping the whole proxy.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use herdguard::config::Config;
use herdguard::config::units::format_duration;
use herdguard::driver::Observer;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::admin;
use crate::journal::Journal;
use crate::listener::Listener;
use crate::settings::{Port, Settings};
use crate::worker::{Accepted, Worker};

const MOST_CONNECTIONS: u32 = 50_000;

/// More threads than this would only split the pools further: each serves tens of thousands of
/// calls a second.
const MOST_DEFAULT_WORKERS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot listen for {purpose} on {address}: {cause}{}", advice(cause))]
    Listen { address: SocketAddr, purpose: String, cause: io::Error },
    #[error("upstream {name}: {problem}")]
    Upstream { name: String, problem: String },
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "; stop what is using it, or choose with --listen and --admin",
        _ => "",
    }
}

/// What every thread sees.
pub(crate) struct Shared {
    pub settings: ArcSwap<Settings>,
    pub stopping: watch::Sender<bool>,
}

/// Runs the proxy until it is told to stop and has drained.
pub fn serve(config: &Config) -> Result<(), ServeError> {
    // The usual soft limit of 1,024 descriptors is two for each of only 500 calls.
    if let Err(error) = rlimit::increase_nofile_limit(u64::from(MOST_CONNECTIONS) * 3) {
        warn!("cannot raise the limit on open files: {error}");
    }
    let observer: Arc<dyn Observer> = Arc::new(Journal::default());
    let settings = ArcSwap::from_pointee(Settings::new(config, &observer)?);
    let shared = Arc::new(Shared { settings, stopping: watch::Sender::new(false) });

    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let count = config.workers.unwrap_or(cores.min(MOST_DEFAULT_WORKERS));
    let workers = (0..count).map(|_| Worker::spawn(Arc::clone(&shared)));
    let (senders, threads): (Vec<_>, Vec<_>) = workers.collect::<io::Result<_>>()?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(run(config, shared, senders));
    runtime.shutdown_background();
    for thread in threads {
        // A panic has printed its own message.
        let _ = thread.join();
    }
    result
}

async fn run(
    config: &Config,
    shared: Arc<Shared>,
    workers: Vec<mpsc::UnboundedSender<Accepted>>,
) -> Result<(), ServeError> {
    let mut stop = Stop::listen()?;
    let mut listeners = vec![(Listener::bind(config.listen, "calls")?, Port::Shared)];
    for upstream in &config.upstreams {
        if let Some(address) = upstream.listen {
            let port = Port::Own(upstream.name.as_str().into());
            listeners.push((Listener::bind(address, &upstream.name)?, port));
        }
    }
    let admin = Listener::bind(config.admin, "admin")?;

    for upstream in &config.upstreams {
        info!("guarding /{} -> {}", upstream.name, upstream.display_url());
    }
    listeners.iter().for_each(|(listener, _)| listener.announce());
    admin.announce();
    tokio::spawn(admin::serve(admin, Arc::clone(&shared)));

    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS as usize));
    let mut accepting = JoinSet::new();
    for (listener, port) in listeners {
        let mut turns = workers.clone().into_iter().cycle();
        accepting.spawn(listener.accept(Arc::clone(&room), move |socket, permit| {
            if let (Ok(socket), Some(worker)) = (socket.into_std(), turns.next()) {
                // It fails only once the worker has stopped.
                let _ = worker.send(Accepted { socket, port: port.clone(), permit });
            }
        }));
    }

    stop.asked().await;
    info!("stopping; calls in progress have {} to finish", format_duration(config.drain));
    accepting.shutdown().await;
    shared.stopping.send_replace(true);
    let open = || MOST_CONNECTIONS as usize - room.available_permits();
    let drained = async {
        while open() > 0 {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        _ = tokio::time::timeout(config.drain, drained) => {}
        () = stop.asked() => {}
    }
    match open() {
        0 => info!("stopped"),
        open => warn!("stopped, and cut {open} open connections"),
    }
    Ok(())
}

/// SIGTERM and SIGINT.
struct Stop(Signal, Signal);

impl Stop {
    fn listen() -> io::Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    async fn asked(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
