//! Gives upstreams and routes that have the same settings one copy of them.

use std::collections::VecDeque;
use std::sync::Arc;

use herdguard_core::policy::{CallPolicy, Shared, UpstreamPolicy};

/// Only so many are compared, or a file of distinct settings would take quadratic time.
const REMEMBERED: usize = 32;

#[derive(Default)]
pub struct Alike {
    calls: VecDeque<Shared<CallPolicy>>,
    upstreams: VecDeque<Arc<UpstreamPolicy>>,
}

impl Alike {
    pub fn share(&mut self, mut policy: UpstreamPolicy) -> Arc<UpstreamPolicy> {
        let routes = policy.routes.iter_mut().map(|route| &mut route.calls);
        for calls in routes.chain([&mut policy.calls]) {
            *calls = first_like(&mut self.calls, calls.clone());
        }
        first_like(&mut self.upstreams, Arc::new(policy))
    }
}

fn first_like<T: Clone + PartialEq>(known: &mut VecDeque<T>, value: T) -> T {
    if let Some(found) = known.iter().find(|known| **known == value) {
        return found.clone();
    }
    known.truncate(REMEMBERED - 1);
    known.push_front(value.clone());
    value
}
