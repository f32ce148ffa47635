//! Starting, running and stopping the whole proxy.

mod drain;
mod stop;

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use arc_swap::ArcSwap;
use herdguard_config::{Config, ConfigError, Loaded};
use herdguard_proxy::{
    Inherited, Listener, MAX_CONNECTIONS, Ports, PreparedEndpoints, Settings, Stage, Worker,
};
use tokio::sync::{mpsc, watch};
use tokio::task::{self, LocalSet, spawn_local};
use tokio::time::sleep;
use tracing::{error, info, warn};

use self::drain::Drain;
use crate::admin::Admin;
use crate::alerts::Saved;
use crate::error::ServeError;
use crate::guards::Guards;
use crate::handover::{self, Predecessor, Step, Successors};
use crate::orders::{self, Order, Orders};
use crate::reload::{self, Load, calls_need_token};
use crate::reporters::Reporters;
use crate::shared::Shared;
use crate::side_thread::SideThread;
use crate::usage::Pollers;
use crate::{certificate_path, systemd};

/// More threads than this would only split the pools further: each serves tens of thousands of
/// calls a second.
const MAX_DEFAULT_WORKERS: usize = 8;

const RETIRE_EVERY: Duration = Duration::from_millis(500);

/// How a guard that has its process to itself starts.
pub struct Start {
    /// Whether it takes over from a guard that is not stopping.
    pub replace: bool,
    pub inherited: Inherited,
}

/// What the main thread keeps from one version of the settings to the next.
struct Server {
    config: Config,
    shared: Arc<Shared>,
    ports: Ports,
    _accepting: SideThread,
    pollers: Pollers,
    addresses: [SocketAddr; 2],
    admin: Admin,
    successors: Successors,
    /// Takes over the predecessor's alerts, and later passes them on to the successor.
    moving_alerts: Option<task::JoinHandle<()>>,
}

/// Runs the proxy until it is told to stop and has drained. On SIGHUP it calls `reload`.
pub fn serve(
    config: Config,
    start: Start,
    reload: impl Fn() -> Result<Loaded, ConfigError> + Send + Sync + 'static,
) -> Result<(), ServeError> {
    block_on(async {
        let orders = orders::from_signals(Arc::new(reload))?;
        run(config, Some(start), orders, |_, _, _| systemd::notify("READY=1")).await
    })
}

pub(crate) fn block_on(
    server: impl Future<Output = Result<(), ServeError>>,
) -> Result<(), ServeError> {
    // The usual soft limit of 1,024 descriptors is two for each of only 500 calls.
    if let Err(error) = rlimit::increase_nofile_limit(MAX_CONNECTIONS as u64 * 3) {
        warn!("cannot raise the limit on open files: {error}");
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = LocalSet::new().block_on(&runtime, server);
    runtime.shutdown_background();
    result
}

/// `listening` is given the addresses for calls and for admin. With no `start`, the guard is within
/// another command, and neither takes over nor can be replaced.
pub(crate) async fn run(
    config: Config,
    mut start: Option<Start>,
    orders: mpsc::UnboundedReceiver<Order>,
    listening: impl FnOnce([SocketAddr; 2], Arc<Shared>, Arc<Reporters>),
) -> Result<(), ServeError> {
    let mut orders = Orders::new(orders);
    let endpoints = PreparedEndpoints::all(&config)?;
    // If the start fails, this outlives the store, so that the old guard finds that free again.
    let mut predecessor = match &mut start {
        Some(Start { replace, inherited }) => {
            Predecessor::find(&config, *replace, inherited).await?
        }
        None => None,
    };
    let mut guards = Guards::open(&config, start.is_none()).await?;
    let mut threads = Vec::new();
    let inherited = start.map(|start| start.inherited);
    let started = tokio::select! {
        biased;
        // A start that has been called off must not take over, only to stop.
        () = orders.stop() => Ok(None),
        started = Server::start(
            config, endpoints, inherited, &mut predecessor, &mut guards, &mut threads,
        ) => started.map(Some),
    };
    // These two outlive the store too: a guard that starts meanwhile waits for them to close.
    let (last_open, cut) = match started {
        Ok(Some(mut server)) => {
            listening(server.addresses, Arc::clone(&server.shared), Arc::clone(&guards.reporters));
            let drain = server.serve(&mut orders, &mut guards).await;
            let cut = server.drain(drain, &mut orders, &guards).await;
            (Some(server.finish(&mut orders).await), Ok(cut))
        }
        Ok(None) => (None, Ok(0)),
        Err(error) => (None, Err(error)),
    };
    // Calls that were cut must be gone before what is left of the leases goes back. A panic has
    // printed its own message.
    let join = move || threads.into_iter().for_each(|thread| drop(thread.join()));
    let _ = task::spawn_blocking(join).await;
    tokio::select! {
        () = guards.leave_all() => {}
        () = orders.stop() => {}
    }
    if let Some((mut admin, _successors)) = last_open {
        admin.close().await;
    }
    match cut? {
        0 => info!("stopped"),
        open => warn!("stopped, and cut {open} open connections"),
    }
    Ok(())
}

impl Server {
    /// All that can fail comes before the predecessor is told to stop accepting.
    async fn start(
        config: Config,
        endpoints: PreparedEndpoints,
        inherited: Option<Inherited>,
        predecessor: &mut Option<Predecessor>,
        guards: &mut Guards,
        threads: &mut Vec<JoinHandle<()>>,
    ) -> Result<Self, ServeError> {
        guards.start_new(&config).await?;
        let shared = Arc::new(Shared {
            settings: Arc::new(ArcSwap::from_pointee(Settings::empty(&config))),
            stage: watch::Sender::new(Stage::Serving),
            is_replaced: false.into(),
            counts: Arc::clone(&guards.reporters.counts),
            corrected: Vec::new().into(),
            costs: Arc::clone(&guards.reporters.costs),
            traffic: Default::default(),
            unguarded: Arc::clone(&guards.reporters.unguarded),
            top: Arc::clone(&guards.reporters.top),
            lanes: Arc::clone(&guards.reporters.lanes),
        });

        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut workers = Vec::new();
        for _ in 0..config.workers.unwrap_or(cores.min(MAX_DEFAULT_WORKERS)) {
            let (worker, thread) =
                Worker::spawn(Arc::clone(&shared.settings), shared.stage.subscribe())?;
            workers.push(worker);
            threads.push(thread);
        }
        let accepting = SideThread::start("accept").await?;
        let mut ports = Ports::new(workers, accepting.runtime.clone());
        let is_replaceable = inherited.is_some();
        let mut inherited = inherited.unwrap_or_default();
        let calls = ports.listen(config.listen, "calls", &mut inherited)?;
        let own = ports.bind(&config, &mut inherited)?;
        let admin = Listener::open(config.admin, "admin", &mut inherited)?;
        if let Some(address) = inherited.unused_activated() {
            return Err(ServeError::UnusedSocket(address));
        }
        let addresses = [calls.address()?, admin.address()?];
        endpoints.authority.publish(&config).map_err(ServeError::Setup)?;
        let successors = if is_replaceable {
            Successors::listen(&config, addresses)
        } else {
            Successors::default()
        };
        if let Some(predecessor) = predecessor {
            predecessor.take_over(guards.why_quotas_would_refuse()).await?;
        }

        announce(&config, None);
        ports.open_shared(calls);
        let names = ports.switch(&config, own);
        shared.put_in_force(Settings::new(&config, endpoints, guards.adopt(&config), names));
        ports.start_accepting();
        guards.reporters.start(&shared);
        let (alerts, for_alerts) = (Arc::clone(&guards.reporters.alerts), Arc::clone(&shared));
        let predecessor = predecessor.take();
        let moving_alerts = Some(spawn_local(async move {
            let inherited = match predecessor {
                Some(predecessor) => predecessor.alerts().await,
                None => Saved::default(),
            };
            alerts.start(&for_alerts, inherited).await;
        }));
        let reports = guards.reporters.routes(&shared);
        let admin = Admin::start(admin, addresses[0], Arc::clone(&shared), reports);
        let mut pollers = Pollers::default();
        pollers.follow(&shared);
        Ok(Self {
            config,
            shared,
            ports,
            _accepting: accepting,
            pollers,
            addresses,
            admin,
            successors,
            moving_alerts,
        })
    }

    /// Until it is told to stop, or is replaced.
    async fn serve(&mut self, orders: &mut Orders, guards: &mut Guards) -> Drain {
        loop {
            tokio::select! {
                order = orders.next() => match order {
                    Order::Stop => break,
                    Order::Respawn => handover::respawn(),
                    Order::Reload(load) => tokio::select! {
                        () = orders.stop() => break,
                        reloaded = self.reload(&load, guards) => match reloaded {
                            Ok(()) => info!("reloaded"),
                            Err(why) => why.lines().for_each(|line| error!("not reloaded: {line}")),
                        },
                    },
                },
                step = self.successors.next(false) => match step {
                    Step::Asked => self.offer(guards, false).await,
                    Step::Failed => guards.reclaim_store().await,
                    Step::Ready(successor) => {
                        systemd::notify(&format!("MAINPID={}", successor.pid()));
                        self.hand_over(successor, guards).await;
                        return Drain::after_replacement(&self.config);
                    }
                },
                () = sleep(RETIRE_EVERY) => {
                    guards.sweep_caches();
                    guards.retire_idle().await;
                }
            }
        }
        Drain::after_stop(&self.config, self.ports.listeners().any(|it| it.is_activated))
    }

    /// All that can fail comes before the first change.
    async fn reload(&mut self, load: &Load, guards: &mut Guards) -> Result<(), String> {
        let (config, endpoints) = reload::read(load, &self.config).await?;
        let bound = self
            .ports
            .bind(&config, &mut Inherited::default())
            .map_err(|error| error.to_string())?;
        guards.start_new(&config).await.map_err(|error| error.to_string())?;
        endpoints.authority.publish(&config)?;

        announce(&config, Some(&self.config));
        if calls_need_token(&self.config) && !calls_need_token(&config) {
            // A listener that is closed may have been a public one.
            self.ports.forget_closed();
        }
        let names = self.ports.switch(&config, bound);
        self.shared.put_in_force(Settings::new(&config, endpoints, guards.adopt(&config), names));
        self.ports.start_accepting();
        if self.config.listen_tls.is_some() != config.listen_tls.is_some()
            && let Some(listener) = self.admin.listener()
        {
            listener.announce(config.listen_tls.is_some());
        }
        self.pollers.follow(&self.shared);
        self.config = config;
        Ok(())
    }
}

/// Logs the upstreams that are new, moved or gone.
fn announce(config: &Config, before: Option<&Config>) {
    let before = before.map(|before| before.upstreams.as_slice()).unwrap_or_default();
    for new in &config.upstreams {
        if !before.iter().any(|old| {
            old.name == new.name
                && old.url == new.url
                && old.hosts == new.hosts
                && old.policy.calls.mode == new.policy.calls.mode
        }) {
            let verb = if new.policy.calls.observes() { "observing" } else { "guarding" };
            info!("{verb} /{} -> {}", new.name, new.display_url());
        }
    }
    if config.upstreams.is_empty() {
        info!(
            "observing, with no upstream; `herdguard env` gives the variables that send a program's \
               calls here, and `herdguard status` lists the hosts that it calls"
        );
    }
    if config.forwarding.intercept {
        info!("intercepting HTTPS; clients must trust {}", certificate_path(config).display());
    }
    for old in before {
        if config.upstreams.iter().all(|new| new.name != old.name) {
            info!("no longer guarding /{}", old.name);
        }
    }
}
