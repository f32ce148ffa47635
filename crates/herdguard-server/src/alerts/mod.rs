//! Alerts: running the detectors, and telling people what they find.
//!
//! Once a second the `board` takes what the detectors have found and puts it into `words`. The
//! `grouper` groups into messages the alerts that `fleet` says are this instance's to announce. Those
//! wait in the `outbox`, of which `spool` keeps a copy, until a `notifier` has delivered them.

mod board;
mod channels;
mod fleet;
mod grouper;
mod message;
mod notifier;
mod outbox;
mod report;
mod sample;
mod spool;
mod words;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::extract::State;
use herdguard_config::{AlertsConfig, Channel, Config, Location};
use herdguard_proxy::Settings;
use herdguard_runtime::driver::Observer;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use self::board::{Board, Watch};
use self::channels::Transport;
use self::grouper::Grouper;
use self::outbox::Outbox;
pub use self::report::{DeliveryCounts, Report, Status};
pub use self::sample::{Trial, send_samples};
use self::spool::{Saved, Spool};
use crate::shared::Shared;

const TICK: Duration = Duration::from_secs(1);

/// How long a message waits for a slow disk, and a stop for a slow channel.
const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Alerts {
    config: ArcSwap<AlertsConfig>,
    /// Each is kept alive by its upstream's guard.
    watches: Mutex<HashMap<String, Weak<Watch>>>,
    board: Mutex<Board>,
    grouper: Mutex<Grouper>,
    outbox: Mutex<Outbox>,
    posted: Notify,
    spool: Arc<tokio::sync::Mutex<Spool>>,
    stopped: AtomicBool,
}

impl Alerts {
    pub fn open(config: &Config) -> Result<Arc<Self>, String> {
        for channel in &config.alerts.channels {
            Transport::new(channel, &config.alerts)
                .map_err(|why| format!("alerts.{}: {why}", channel.kind()))?;
        }
        let mut spool = Spool::new(&config.alerts.spool).map_err(|error| error.to_string())?;
        // Guards with other configurations can share the folder only when it is not their store.
        let is_ours = |name: &str| {
            matches!(config.store, Location::Folder(_))
                || config.upstreams.iter().any(|upstream| upstream.name == name)
        };
        let has_channel = !config.alerts.channels.is_empty();
        let saved = if has_channel { spool.adopt(is_ours) } else { Saved::default() };
        Ok(Arc::new(Self {
            config: ArcSwap::from_pointee(config.alerts.clone()),
            watches: Mutex::default(),
            board: Mutex::default(),
            grouper: Mutex::new(Grouper::new(saved.announced, saved.news, Instant::now())),
            outbox: Mutex::new(Outbox::new(&config.alerts, saved.messages)),
            posted: Notify::new(),
            spool: Arc::new(spool.into()),
            stopped: AtomicBool::new(false),
        }))
    }

    pub fn watch(&self, upstream: &str) -> Arc<dyn Observer> {
        let watch = Arc::new(Watch::default());
        self.watches.lock().insert(upstream.to_owned(), Arc::downgrade(&watch));
        watch
    }

    pub fn configure(&self, config: &Config) {
        self.watches.lock().retain(|_, watch| watch.strong_count() > 0);
        for upstream in &config.upstreams {
            self.watch_of(&upstream.name).inspect(|watch| watch.configure(upstream));
        }
        self.config.store(Arc::new(config.alerts.clone()));
        self.outbox.lock().configure(&config.alerts);
    }

    pub(crate) fn start(self: &Arc<Self>, shared: &Arc<Shared>) {
        for kind in Channel::KINDS {
            spawn_local(notifier::run(Arc::clone(self), kind));
        }
        spawn_local(fleet::run(Arc::clone(self), Arc::clone(shared)));
        let (alerts, shared) = (Arc::clone(self), Arc::clone(shared));
        spawn_local(async move {
            while !alerts.stopped.load(Ordering::Relaxed) {
                alerts.tick(&shared.settings.load());
                alerts.save().await;
                sleep(TICK).await;
            }
        });
    }

    /// Oldest first.
    pub fn firing(&self) -> Vec<Report> {
        let mut firing: Vec<_> = self.board.lock().firing.values().cloned().collect();
        firing.sort_by(|a, b| a.started_at.cmp(&b.started_at));
        firing
    }

    /// The latest firings and resolutions, newest first.
    pub fn recent(&self) -> Vec<Report> {
        self.board.lock().recent.iter().cloned().collect()
    }

    /// One for each channel that is set.
    pub fn delivery_counts(&self) -> Vec<DeliveryCounts> {
        self.outbox.lock().counts()
    }

    /// Sends what is waiting if it can be done at once, as the disk may not outlive the process.
    pub async fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
        let news = self.grouper.lock().take_news(Instant::now());
        self.outbox.lock().post(news);
        self.save().await;
        let deadline = Instant::now() + TIMEOUT;
        while self.outbox.lock().is_draining() && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
        self.save().await;
    }

    fn watch_of(&self, upstream: &str) -> Option<Arc<Watch>> {
        self.watches.lock().get(upstream)?.upgrade()
    }

    fn tick(&self, settings: &Settings) {
        let watched = settings.targets();
        let watched = watched.filter_map(|(name, at)| Some((self.watch_of(name)?, &**at.guard())));
        let (mut board, mut grouper) = (self.board.lock(), self.grouper.lock());
        let (resolved, now, config) = (board.update(watched), Instant::now(), self.config.load());
        if config.channels.is_empty() {
            return grouper.clear();
        }
        grouper.follow(&board.firing, resolved, now);
        grouper.close_inherited(now, |id| {
            self.watch_of(&id.upstream).map_or(Duration::ZERO, |watch| watch.time_to_refire(id))
        });
        if matches!(settings.store, Location::Folder(_)) {
            grouper.take_on_all(now);
        }
        if grouper.is_due(now, config.group_interval) {
            self.outbox.lock().post(grouper.take_news(now));
        }
    }

    /// Brings the spool up to date, and only then wakes the notifiers, so that a crash cannot leave
    /// an alert announced and forgotten.
    async fn save(&self) {
        let write = async {
            let mut spool = Arc::clone(&self.spool).lock_owned().await;
            let saved = {
                let (mut grouper, mut outbox) = (self.grouper.lock(), self.outbox.lock());
                let changed =
                    std::mem::take(&mut grouper.changed) | std::mem::take(&mut outbox.changed);
                (changed || spool.is_behind()).then(|| Saved {
                    announced: grouper.announced(),
                    news: grouper.news(),
                    messages: outbox.messages(),
                })
            };
            if let Some(saved) = saved {
                let _ = spawn_blocking(move || spool.write(&saved)).await;
            }
        };
        let _ = timeout(TIMEOUT, write).await;
        self.posted.notify_waiters();
    }
}

impl Alerts {
    pub(crate) fn routes(self: &Arc<Self>) -> axum::Router {
        let list = async |State(alerts): State<Arc<Self>>| {
            let body = serde_json::json!({"firing": alerts.firing(), "recent": alerts.recent()});
            crate::json::json(http::StatusCode::OK, &body)
        };
        axum::Router::new()
            .route("/api/alerts", axum::routing::get(list))
            .with_state(Arc::clone(self))
    }
}
