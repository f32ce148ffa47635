//! Alerts: running the detectors, and telling people what they find.
//!
//! Once a second the `board` takes what the detectors have found and puts it into `words`. The
//! `grouper` groups into messages the alerts that `fleet` says are this instance's to announce. Those
//! wait in the `outbox`, of which `spool` keeps a copy, until a `notifier` has delivered them.

mod baselines;
mod blame;
mod board;
mod channels;
mod fleet;
mod grouper;
mod label_words;
mod message;
mod money_words;
mod notifier;
mod outbox;
mod public_id;
mod report;
mod sample;
mod share_words;
mod spool;
mod wording;
mod words;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::extract::State;
use herdguard_config::{AlertsConfig, Channel, Config, Location};
use herdguard_proxy::Settings;
use herdguard_runtime::driver::{Guard, Observer};
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, timeout};

use self::blame::Blame;
use self::board::{Board, Watch};
use self::channels::Transport;
use self::grouper::Grouper;
use self::outbox::Outbox;
pub use self::report::{Basis, DeliveryCounts, Report, Status};
pub use self::sample::{Trial, send_samples};
pub(crate) use self::spool::Saved;
use self::spool::Spool;
use crate::access_log::RequestIds;
use crate::shared::Shared;
use crate::top::Top;

const TICK: Duration = Duration::from_secs(1);

/// How long a message waits for a slow disk, and a stop for a slow channel.
const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Alerts {
    config: ArcSwap<AlertsConfig>,
    /// Each is kept alive by its upstream's guard.
    watches: Mutex<HashMap<String, Weak<Watch>>>,
    board: Mutex<Board>,
    request_ids: Arc<RequestIds>,
    grouper: Mutex<Grouper>,
    outbox: Mutex<Outbox>,
    posted: Notify,
    spool: Arc<tokio::sync::Mutex<Spool>>,
    /// The tasks that find alerts and decide who announces them.
    detecting: Mutex<JoinSet<()>>,
    notifiers: Mutex<JoinSet<()>>,
    /// A notifier holds it for reading while a message is on its way.
    sending: RwLock<()>,
}

impl Alerts {
    pub(crate) fn open(config: &Config, request_ids: Arc<RequestIds>) -> Result<Arc<Self>, String> {
        for channel in &config.alerts.channels {
            Transport::new(channel, &config.alerts)
                .map_err(|why| format!("alerts.{}: {why}", channel.kind()))?;
        }
        let spool = Spool::new(&config.alerts.spool).map_err(|error| error.to_string())?;
        Ok(Arc::new(Self {
            config: ArcSwap::from_pointee(config.alerts.clone()),
            watches: Mutex::default(),
            board: Mutex::default(),
            request_ids,
            grouper: Mutex::new(Grouper::new(Vec::new(), Vec::new(), Instant::now())),
            outbox: Mutex::new(Outbox::new(&config.alerts, Vec::new())),
            posted: Notify::new(),
            spool: Arc::new(spool.into()),
            detecting: Mutex::default(),
            notifiers: Mutex::default(),
            sending: RwLock::default(),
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
            self.watch_of(&upstream.name)
                .inspect(|watch| watch.configure(&upstream.thresholds, &upstream.policy));
        }
        self.config.store(Arc::new(config.alerts.clone()));
        self.outbox.lock().configure(&config.alerts);
    }

    pub(crate) fn configure_totals(&self, config: &Config, totals: &[Arc<Guard>]) {
        let thresholds = config.thresholds.clone().for_total();
        for guard in totals {
            self.watch_of(guard.name()).inspect(|it| it.configure(&thresholds, guard.policy()));
        }
    }

    /// Carries on from `inherited`, which the previous guard passed on, and from the spools of guards
    /// that have ended.
    pub(crate) async fn start(self: &Arc<Self>, shared: &Arc<Shared>, inherited: Saved) {
        self.adopt(&shared.settings.load_full(), inherited).await;
        for kind in Channel::KINDS {
            self.notifiers.lock().spawn_local(notifier::run(Arc::clone(self), kind));
        }
        let mut detecting = self.detecting.lock();
        detecting.spawn_local(baselines::run(Arc::clone(self), Arc::clone(shared)));
        detecting.spawn_local(fleet::run(Arc::clone(self), Arc::clone(shared)));
        let (alerts, shared) = (Arc::clone(self), Arc::clone(shared));
        detecting.spawn_local(async move {
            loop {
                alerts.tick(&shared.settings.load(), &shared.top);
                alerts.save().await;
                sleep(TICK).await;
            }
        });
    }

    async fn adopt(&self, settings: &Settings, inherited: Saved) {
        let config = self.config.load_full();
        if config.channels.is_empty() {
            return;
        }
        // Guards with other configurations can share the folder only when it is not their store.
        let is_ours = |name: &str| {
            matches!(settings.store, Location::Folder(_)) || settings.guard(name).is_some()
        };
        let mut saved = self.spool.lock().await.adopt(is_ours);
        let is_unwritten = inherited != Saved::default();
        saved.extend(inherited);
        let mut grouper = self.grouper.lock();
        *grouper = Grouper::new(saved.announced, saved.news, Instant::now());
        grouper.changed = is_unwritten;
        *self.outbox.lock() = Outbox::new(&config, saved.messages);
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
        self.detecting.lock().abort_all();
        let news = self.grouper.lock().take_news(Instant::now());
        self.outbox.lock().post(news);
        self.save().await;
        let deadline = Instant::now() + TIMEOUT;
        while self.outbox.lock().is_draining() && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
        self.save().await;
        self.release_spool().await;
    }

    /// Ends all alerting in this process. `pass_on` is given what is still owed to the channels, and
    /// says whether the successor has it. If not, it stays in the spool for the next guard to start.
    pub(crate) async fn hand_over(&self, pass_on: impl AsyncFnOnce(Saved) -> bool) {
        self.detecting.lock().abort_all();
        // A message that was cut off on its way would be sent again by the successor.
        let between_messages = timeout(notifier::ATTEMPT, self.sending.write()).await;
        self.notifiers.lock().abort_all();
        drop(between_messages);
        let saved = snapshot(&self.grouper.lock(), &self.outbox.lock());
        if pass_on(saved).await {
            self.forget();
        }
        self.save().await;
        self.release_spool().await;
        self.forget();
    }

    fn forget(&self) {
        self.grouper.lock().clear();
        self.outbox.lock().clear();
    }

    async fn release_spool(&self) {
        if let Ok(mut spool) = timeout(TIMEOUT, self.spool.lock()).await {
            spool.release();
        }
    }

    fn watch_of(&self, upstream: &str) -> Option<Arc<Watch>> {
        self.watches.lock().get(upstream)?.upgrade()
    }

    fn tick(&self, settings: &Settings, top: &Top) {
        let watched = settings.guards().filter_map(|it| Some((self.watch_of(it.name())?, &**it)));
        let (mut board, mut grouper) = (self.board.lock(), self.grouper.lock());
        let resolved = board.update(watched, &mut Blame::new(settings, top), &self.request_ids);
        let (now, config) = (Instant::now(), self.config.load());
        if config.channels.is_empty() {
            return grouper.clear();
        }
        grouper.follow(&board.firing, resolved, now);
        grouper.close_inherited(
            now,
            |id| self.watch_of(&id.upstream).map_or(Duration::ZERO, |it| it.time_to_refire(id)),
            |id| self.watch_of(&id.upstream).is_some_and(|watch| !watch.is_store_down()),
        );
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
                (changed || spool.is_behind()).then(|| snapshot(&grouper, &outbox))
            };
            if let Some(saved) = saved {
                let _ = spawn_blocking(move || spool.write(&saved)).await;
            }
        };
        let _ = timeout(TIMEOUT, write).await;
        self.posted.notify_waiters();
    }
}

fn snapshot(grouper: &Grouper, outbox: &Outbox) -> Saved {
    Saved { announced: grouper.announced(), news: grouper.news(), messages: outbox.messages() }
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
