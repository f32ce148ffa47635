//! Runs the core's state machine on tokio. No policy lives here: the driver sleeps when told to
//! wait, wakes the calls that it is told to wake, and passes the events on.

mod call;
mod clock;
mod observer;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;

use herdguard_core::policy::UpstreamPolicy;
use herdguard_core::{CallId, Event, Load, Request, Time, Upstream};
use parking_lot::Mutex;
use smallvec::SmallVec;

pub use self::call::{Call, Next};
use self::clock::Clock;
pub use self::observer::{Context, Observer, Subject};

/// Guards the calls to one upstream, from any number of threads.
pub struct Guard {
    name: String,
    policy: Arc<UpstreamPolicy>,
    clock: Clock,
    state: Mutex<State>,
    observer: Arc<dyn Observer>,
}

struct State {
    upstream: Upstream,
    sleepers: HashMap<CallId, Waker>,
}

/// A seed that no other instance has.
pub fn random_seed() -> Result<u64, std::io::Error> {
    getrandom::u64().map_err(|error| std::io::Error::other(error.to_string()))
}

impl Guard {
    pub fn new(
        name: &str,
        policy: Arc<UpstreamPolicy>,
        seed: u64,
        observer: Arc<dyn Observer>,
    ) -> Arc<Self> {
        let state = State { upstream: Upstream::new(&policy, seed), sleepers: HashMap::new() };
        let (name, clock) = (name.to_owned(), Clock::start());
        Arc::new(Self { name, policy, clock, state: Mutex::new(state), observer })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn policy(&self) -> &UpstreamPolicy {
        &self.policy
    }

    pub fn begin(self: &Arc<Self>, request: Request, subject: Subject) -> Call {
        let call = self.transition(Some(&subject), |state, now| state.upstream.begin(request, now));
        Call::new(Arc::clone(self), call, subject)
    }

    pub fn load(&self) -> Load {
        self.state.lock().upstream.load()
    }

    /// The clock is read under the lock, so the core never sees time run backwards. Wakers and
    /// the observer run after it, so they cannot hold other calls up.
    fn transition<T>(
        &self,
        subject: Option<&Subject>,
        change: impl FnOnce(&mut State, Time) -> T,
    ) -> T {
        let mut locked = self.state.lock();
        let result = change(&mut locked, self.clock.now());
        let State { upstream, sleepers } = &mut *locked;
        let events: SmallVec<[Event; 2]> = upstream.take_events().collect();
        let woken: SmallVec<[Waker; 2]> =
            upstream.take_wakeups().filter_map(|id| sleepers.remove(&id)).collect();
        drop(locked);

        woken.into_iter().for_each(Waker::wake);
        let context = Context { upstream: &self.name, policy: &self.policy, subject };
        events.iter().for_each(|event| self.observer.observe(event, &context));
        result
    }
}
