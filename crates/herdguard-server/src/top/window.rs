//! Counts by caller, tenant and job over a recent span, which moves on a slice at a time.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use herdguard_core::{Label, Time};
use herdguard_runtime::driver::{Identity, Name};

use super::table::Table;

/// The whole slices in a span. The unfinished one is counted as well.
const SLICES: u32 = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Callers,
    Tenants,
    Jobs,
}

/// A name's hash, or for an unnamed caller its address and the hash of its `User-Agent`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Label, Option<IpAddr>);

/// A row holds the identity of its first call, so that no name is ever copied.
pub type Names<const N: usize> = Table<Key, Arc<Identity>, N>;

pub struct Window<const N: usize> {
    span: Duration,
    /// Oldest first. Only those with a call take room.
    slices: VecDeque<Slice<N>>,
}

struct Slice<const N: usize> {
    ends: Time,
    /// In the order of [`Group::ALL`].
    tables: [Names<N>; 3],
}

impl Group {
    pub const ALL: [Self; 3] = [Self::Callers, Self::Tenants, Self::Jobs];

    pub fn name(self, identity: &Identity) -> Option<&Name> {
        match self {
            Self::Callers => identity.caller.as_ref(),
            Self::Tenants => identity.tenant.as_ref(),
            Self::Jobs => identity.job.as_ref(),
        }
    }

    fn key(self, identity: &Identity) -> Option<Key> {
        match self.name(identity) {
            Some(name) => Some(Key(name.label(), None)),
            None if self == Self::Callers => {
                let agent = identity.user_agent.as_ref().map_or(Label::NONE, Name::label);
                Some(Key(agent, Some(identity.peer?)))
            }
            None => None,
        }
    }
}

impl<const N: usize> Window<N> {
    pub fn new(span: Duration) -> Self {
        Self { span, slices: VecDeque::new() }
    }

    pub fn add(&mut self, at: Time, identity: &Arc<Identity>, amounts: [u64; N]) {
        if self.slices.back().is_none_or(|slice| slice.ends <= at) {
            self.begin_slice(at);
        }
        let Some(slice) = self.slices.back_mut() else { return };
        for (group, table) in Group::ALL.into_iter().zip(&mut slice.tables) {
            if let Some(key) = group.key(identity) {
                table.add(key, identity, amounts);
            }
        }
    }

    #[cold]
    fn begin_slice(&mut self, at: Time) {
        self.forget(at);
        self.slices.push_back(Slice { ends: at + self.span / SLICES, tables: Default::default() });
    }

    fn forget(&mut self, now: Time) {
        while self.slices.pop_front_if(|slice| slice.ends + self.span <= now).is_some() {}
    }

    /// One for each slice that is still within the span.
    pub fn tables(&mut self, now: Time, group: Group) -> impl Iterator<Item = &Names<N>> {
        self.forget(now);
        self.slices.iter().map(move |slice| &slice.tables[group as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn at(second: u64) -> Time {
        Time::ZERO + Duration::from_secs(second)
    }

    fn counts(window: &mut Window<1>, now: Time, group: Group) -> Vec<u64> {
        window.tables(now, group).flat_map(Table::iter).map(|(.., [count])| count).collect()
    }

    #[test]
    fn a_call_counts_for_the_span_and_at_most_a_slice_longer() {
        let tenant = Arc::new(Identity { tenant: Name::new(b"acme").ok(), ..Identity::default() });
        let mut window = Window::new(MINUTE);
        for second in 0..1000 {
            window.add(at(second), &tenant, [1]);
        }
        assert_eq!(counts(&mut window, at(999), Group::Tenants), [10; 7]);
        assert_eq!(counts(&mut window, at(1059), Group::Tenants), [10]);
        assert!(counts(&mut window, at(1060), Group::Tenants).is_empty());
    }

    #[test]
    fn unnamed_callers_differ_by_address_and_agent_and_named_ones_do_not() {
        let mut window = Window::new(MINUTE);
        for name in ["", "curl"] {
            for (host, agent) in [(1, "curl"), (2, "curl"), (1, "wget"), (1, "")] {
                let identity = Identity {
                    caller: Name::new(name.as_bytes()).ok(),
                    peer: Some(IpAddr::from([10, 0, 0, host])),
                    user_agent: Name::new(agent.as_bytes()).ok(),
                    ..Identity::default()
                };
                window.add(at(0), &Arc::new(identity), [1]);
            }
        }
        let mut callers = counts(&mut window, at(0), Group::Callers);
        callers.sort_unstable();
        assert_eq!(callers, [1, 1, 1, 1, 4]);
        assert!(counts(&mut window, at(0), Group::Jobs).is_empty());
    }
}
