//! Runs the core's state machine on tokio. No policy lives here: the driver sleeps when told to
//! wait, wakes the calls that it is told to wake, and passes the events on.

mod call;
mod clock;
mod control;
mod fleet;
mod identity;
mod journal;
mod observer;
mod shadow;
mod sync_task;
#[cfg(test)]
mod tests;
mod total;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;

use herdguard_core::policy::UpstreamPolicy;
use herdguard_core::{CallId, Estimate, Event, Load, Request, Time, Upstream};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::call::{After, Call, Departs, Next};
use self::clock::Clock;
pub use self::control::Status;
pub use self::fleet::StoreHandle;
pub use self::identity::{BadName, Identity, MAX_NAME, Name};
pub use self::journal::Journal;
pub use self::observer::{CachedAnswer, Context, Observer, Subject};
use self::sync_task::SyncWaiter;
pub use self::total::TOTAL;
use crate::store::StoreError;

thread_local! {
    /// An empty list to trade for the core's, so that events leave the lock with no copy.
    static SPARE_EVENTS: Cell<Vec<Event>> = const { Cell::new(Vec::new()) };
}

/// Guards the calls to one upstream, from any number of threads.
pub struct Guard {
    policy: Arc<UpstreamPolicy>,
    shared: Arc<Shared>,
    /// The guard of a limit over several upstreams, which must admit each metered attempt too.
    total: Option<Arc<Guard>>,
}

/// What outlives a change of policy.
struct Shared {
    name: String,
    clock: Clock,
    state: Mutex<State>,
    observer: Arc<dyn Observer>,
    /// Tells the sync task to look again at when the next sync is due.
    sync_wakeup: Arc<Notify>,
    store: Option<StoreHandle>,
}

struct State {
    upstream: Upstream,
    policy: Arc<UpstreamPolicy>,
    /// The calls that are waiting.
    wakers: HashMap<CallId, Waker>,
    /// `None` if no task is talking to a store.
    sync_waiters: Option<Vec<SyncWaiter>>,
    store_error: Option<StoreError>,
    leaving: bool,
}

/// The parts of an observer's [`Context`] that depend on who is making the transition.
struct Labels<'a> {
    policy: &'a UpstreamPolicy,
    subject: Option<&'a Subject>,
    detail: Option<&'a str>,
}

/// A seed that no other instance has.
pub fn random_seed() -> Result<u64, std::io::Error> {
    getrandom::u64().map_err(|error| std::io::Error::other(error.to_string()))
}

impl Guard {
    /// With a store this spawns a task, so it must be called within a runtime.
    pub fn new(
        name: &str,
        policy: Arc<UpstreamPolicy>,
        seed: u64,
        observer: Arc<dyn Observer>,
        store: Option<StoreHandle>,
    ) -> Arc<Self> {
        let upstream = match &store {
            Some(store) => Upstream::with_store(&policy, seed, store.fleet.params),
            None => Upstream::new(&policy, seed),
        };
        let state = Mutex::new(State {
            upstream,
            policy: Arc::clone(&policy),
            wakers: HashMap::new(),
            sync_waiters: store.as_ref().map(|_| Vec::new()),
            store_error: None,
            leaving: false,
        });
        let shared = Arc::new(Shared {
            name: name.to_owned(),
            clock: Clock::start(),
            state,
            observer,
            sync_wakeup: Arc::default(),
            store,
        });
        if let Some(StoreHandle { fleet, .. }) = &shared.store {
            fleet.join(&shared);
            let wakeup = Arc::clone(&shared.sync_wakeup);
            tokio::spawn(sync_task::run(Arc::clone(fleet), Arc::downgrade(&shared), wakeup));
        }
        Arc::new(Self { policy, shared, total: None })
    }

    pub fn name(&self) -> &str {
        &self.shared.name
    }

    pub fn policy(&self) -> &UpstreamPolicy {
        &self.policy
    }

    /// Most calls are admitted here and now, so what they hold is spent from this moment.
    pub fn begin(self: &Arc<Self>, request: Request, subject: Subject, departs: Departs) -> Call {
        self.begin_metered(request, None, subject, departs)
    }

    /// With no `estimate`, a call on a route that meters tokens is unmetered.
    pub fn begin_metered(
        self: &Arc<Self>,
        request: Request,
        estimate: Option<&Estimate>,
        subject: Subject,
        departs: Departs,
    ) -> Call {
        Call::begin(Arc::clone(self), request, estimate, subject, departs)
    }

    pub fn report_cached(&self, answer: &CachedAnswer, subject: &Subject) {
        let (upstream, subject) = (self.name(), Some(subject));
        let context = Context { upstream, policy: &self.policy, subject, detail: None };
        self.shared.observer.on_cached(answer, &context);
    }

    pub fn load(&self) -> Load {
        self.shared.state.lock().upstream.load()
    }

    fn transition<T>(
        &self,
        subject: Option<&Subject>,
        change: impl FnOnce(&mut State, Time) -> T,
    ) -> T {
        self.shared.transition(Labels { policy: &self.policy, subject, detail: None }, change)
    }
}

impl Shared {
    /// The clock is read under the lock, so the core never sees time run backwards. Wakers and
    /// the observer run after it, so they cannot hold other calls up.
    fn transition<T>(&self, labels: Labels<'_>, change: impl FnOnce(&mut State, Time) -> T) -> T {
        let mut locked = self.state.lock();
        let result = change(&mut locked, self.clock.now());
        let State { upstream, wakers, .. } = &mut *locked;
        let mut events = SPARE_EVENTS.take();
        upstream.swap_events(&mut events);
        let woken: Vec<Waker> =
            upstream.take_wakeups().filter_map(|id| wakers.remove(&id)).collect();
        let sync_is_due = upstream.take_sync_wakeup();
        drop(locked);

        if sync_is_due {
            self.sync_wakeup.notify_one();
        }
        woken.into_iter().for_each(Waker::wake);
        if !events.is_empty() {
            let Labels { policy, subject, detail } = labels;
            let context = Context { upstream: &self.name, policy, subject, detail };
            self.observer.observe(&events, &context);
            events.clear();
        }
        SPARE_EVENTS.set(events);
        result
    }
}
