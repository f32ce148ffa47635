//! The access log: a line of JSON for each attempt, each refusal and each answer from a cache. A log
//! that cannot keep up loses lines, and never holds a call up.

mod line;
mod queue;
mod request_id;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use arc_swap::ArcSwap;
use herdguard_config::Config;
use herdguard_core::{Event, EventKind};
use herdguard_runtime::driver::{CachedAnswer, Context, Observer, StoreHandle};
use parking_lot::Mutex;
use tracing::warn;

use self::line::Line;
pub use self::line::valid_traceparent;
pub use self::queue::dropped_lines;
use self::queue::{Queue, Switch};
pub use self::request_id::RequestIds;

/// A pipe that nobody reads must not keep the guard from stopping.
const FLUSH_TIME: Duration = Duration::from_secs(2);

const AGREE_EVERY: Duration = Duration::from_secs(10);

pub struct AccessLog {
    on: AtomicBool,
    pub ids: Arc<RequestIds>,
    shares_key: AtomicBool,
    /// By upstream, for those in observe mode, so that `suggest` needs only the log.
    urls: ArcSwap<HashMap<String, String>>,
    queue: Arc<Queue>,
    flushed: Mutex<Receiver<()>>,
}

impl AccessLog {
    /// The thread starts even with no log, as a reload may bring one.
    pub fn open(config: &Config) -> Result<Arc<Self>, String> {
        let file = config.access_log.as_ref().map(writer::open).transpose()?;
        let (on, queue) = (AtomicBool::new(file.is_some()), Arc::<Queue>::default());
        let (done, flushed) = channel();
        let work = Arc::clone(&queue);
        let write = move || {
            writer::run(&work, file);
            let _ = done.send(());
        };
        (std::thread::Builder::new().name("access-log".to_owned()).spawn(write))
            .map_err(|cause| format!("cannot start the access log: {cause}"))?;
        let ids = Arc::new(RequestIds::new().map_err(|cause| cause.to_string())?);
        Ok(Arc::new(Self {
            on,
            ids,
            shares_key: RequestIds::are_shared(config).into(),
            urls: ArcSwap::default(),
            queue,
            flushed: Mutex::new(flushed),
        }))
    }

    /// Opens the file again even if its name is the same, as it may have been rotated.
    pub fn configure(&self, config: &Config) {
        let with_url =
            config.upstreams.iter().filter(|it| it.policy.observes_any() && it.hosts.is_none());
        self.urls.store(Arc::new(with_url.map(|it| (it.name.clone(), it.display_url())).collect()));
        let switch = config.access_log.clone().map_or(Switch::Off, Switch::To);
        self.queue.order(|work| work.switch = Some(switch));
        self.on.store(config.access_log.is_some(), Relaxed);
        self.shares_key.store(RequestIds::are_shared(config), Relaxed);
    }

    /// The store may have been down at the start, or may lose the key.
    pub async fn keep_agreeing(self: Arc<Self>, store: StoreHandle) {
        loop {
            tokio::time::sleep(AGREE_EVERY).await;
            if self.shares_key.load(Relaxed) {
                self.ids.agree(&store).await;
            }
        }
    }

    fn write(&self, mut line: Line, context: &Context<'_>) {
        line.upstream_url = self.urls.load().get(context.upstream).cloned();
        self.queue.push(line);
    }

    pub fn stop(&self) {
        self.queue.order(|work| work.stop = true);
        if self.flushed.lock().recv_timeout(FLUSH_TIME).is_err() {
            warn!("the access log did not take its last lines within {FLUSH_TIME:?}");
        }
        if let dropped @ 1.. = dropped_lines() {
            warn!("the access log dropped {dropped} lines in all");
        }
    }
}

impl Observer for AccessLog {
    fn observe(&self, events: &[Event], context: &Context<'_>) {
        if self.on.load(Relaxed) {
            let bill = events.iter().find_map(|event| match &event.kind {
                EventKind::Charged(bill) => Some(bill),
                _ => None,
            });
            let lines = events.iter().filter_map(|event| Line::of(event, bill, context, &self.ids));
            lines.for_each(|line| self.write(line, context));
        }
    }

    fn on_cached(&self, answer: &CachedAnswer, context: &Context<'_>) {
        if self.on.load(Relaxed)
            && let Some(line) = Line::of_cached(answer, context)
        {
            self.write(line, context);
        }
    }
}
