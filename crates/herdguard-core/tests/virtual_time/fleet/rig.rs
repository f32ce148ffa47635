//! Joins worlds to one ledger as the real driver does: one exchange at a time, and its due time
//! looked at only after a wake-up or an exchange, so that a missing wake-up shows as a late call.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use herdguard_core::ledger::Ledger;
use herdguard_core::sync::{News, Roster, SyncReply, SyncRequest};

pub use crate::world::*;

pub const REDIS: StoreParams = StoreParams { shared: true, timeout: ms(200), fleet_size: 1 };
pub const SQLITE: StoreParams = StoreParams { shared: false, timeout: secs(2), fleet_size: 1 };

/// 2026-03-10 12:00 UTC, in seconds.
pub const NOON: u64 = 1_773_144_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Store {
    Up,
    /// Exchanges fail at once.
    Killed,
    /// Exchanges wait, and are applied when it thaws even if their instance has given up.
    Frozen,
}

enum Link {
    Dead,
    Asleep,
    Sent(SyncRequest),
    Stuck(SyncRequest),
    Answered(SyncRequest, Option<Box<SyncReply>>),
}

#[derive(Clone, Default)]
pub struct Spaces {
    pub upstream: Ledger,
    roster: Ledger,
}

pub struct Node {
    pub world: World,
    /// When each exchange began.
    pub exchanges: Vec<Time>,
    id: String,
    link: Link,
    link_at: Time,
    roster: Roster,
    /// When the roster's exchange with a frozen store fails.
    roster_stuck_until: Option<Time>,
    /// The news on its way.
    pushed: VecDeque<(Time, News)>,
    /// Whether it alone cannot reach the store.
    pub is_cut_off: bool,
    next_at: Time,
    leaving: bool,
    has_left: bool,
}

pub struct Fleet {
    pub nodes: Vec<Node>,
    pub now: Time,
    pub spaces: Spaces,
    /// Whether the store pushes its news.
    pushes: bool,
    /// The mean. Each way takes from half to one and a half times its part.
    pub round_trip: Duration,
    /// The store's clock at time zero, in seconds.
    pub epoch: u64,
    policy: UpstreamPolicy,
    terms: StoreParams,
    store: Store,
    abandoned: Vec<(String, SyncRequest)>,
    dice: Jitter,
}

pub fn monthly(limit: u64) -> UpstreamPolicy {
    limited(|limits| limits.quotas = vec![Quota::new(limit, Per::Month)])
}

pub fn on_each_store(policy: &UpstreamPolicy) -> [Fleet; 3] {
    let mut alone = Fleet::on(SQLITE, policy, 1, 1);
    alone.round_trip = ms(5);
    [alone, Fleet::new(policy, 1, 2), Fleet::new(policy, 5, 3)]
}

impl Fleet {
    pub fn new(policy: &UpstreamPolicy, size: usize, seed: u64) -> Self {
        Self::on(REDIS, policy, size, seed)
    }

    pub fn on(terms: StoreParams, policy: &UpstreamPolicy, size: usize, seed: u64) -> Self {
        let node = |n| Node {
            world: World::seeded(policy, seed * 1000 + n as u64, |_, _| status(200)),
            exchanges: Vec::new(),
            id: String::new(),
            link: Link::Dead,
            link_at: Time::NEVER,
            roster: Roster::new(terms, 0),
            roster_stuck_until: None,
            pushed: VecDeque::new(),
            is_cut_off: false,
            next_at: Time::NEVER,
            leaving: false,
            has_left: false,
        };
        let mut fleet = Self {
            nodes: (0..size).map(node).collect(),
            now: Time::ZERO,
            spaces: Spaces::default(),
            pushes: terms.shared,
            round_trip: ms(1),
            epoch: NOON,
            policy: policy.clone(),
            terms,
            store: Store::Up,
            abandoned: Vec::new(),
            dice: Jitter::new(seed),
        };
        for n in 0..size {
            fleet.nodes[n].world.lateness = ms(1);
            fleet.start_at(n, at(10_000 * n as u64));
        }
        fleet
    }

    pub fn set_api<A: Api>(&mut self, api: impl Fn(usize) -> A) {
        self.nodes.iter_mut().enumerate().for_each(|(n, node)| node.world.set_api(api(n)));
    }

    /// Plans random calls to one instance, each with a URL of its own.
    pub fn offer_to(&mut self, n: usize, rate: f64, millis: Range<u64>, caller: fn(u64) -> Caller) {
        let world = &mut self.nodes[n].world;
        let now = std::mem::replace(&mut world.now, at(millis.start));
        world.poisson(rate, at(millis.end), |url| caller(url + ((n as u64) << 32)));
        world.now = now;
    }

    pub fn offer(&mut self, rate: f64, millis: Range<u64>) {
        let size = self.nodes.len();
        (0..size).for_each(|n| self.offer_to(n, rate / size as f64, millis.clone(), get));
    }

    pub fn steer<T>(&mut self, n: usize, change: impl FnOnce(&mut Upstream, Time) -> T) -> T {
        let world = &mut self.nodes[n].world;
        let clock = world.clock();
        let result = change(&mut world.guard, clock);
        self.nodes[n].follow_up();
        result
    }

    pub fn reconfigure(&mut self, policy: &UpstreamPolicy) {
        self.policy = policy.clone();
        for n in 0..self.nodes.len() {
            self.steer(n, |guard, now| guard.reconfigure(policy, now));
            self.nodes[n].world.wake_all();
        }
    }

    pub fn usage(&mut self, n: usize) -> Usage {
        self.steer(n, Upstream::snapshot).quotas.remove(0).1
    }

    /// What the store has given out of the upstream's monthly quota.
    pub fn reserved(&self) -> u64 {
        self.spaces.upstream.counter("/month").map_or(0, |counter| counter.count().reserved)
    }

    pub fn crash(&mut self, n: usize) {
        let node = &mut self.nodes[n];
        node.world.crash();
        (node.link, node.link_at) = (Link::Dead, Time::NEVER);
    }

    pub fn restart(&mut self, n: usize) {
        self.crash(n);
        // Like the driver's, its clock starts a long way in, so that it can look back.
        self.start_at(n, Time::ZERO + secs(400 * 24 * 3600));
    }

    fn start_at(&mut self, n: usize, clock: Time) {
        let (node, seed) = (&mut self.nodes[n], self.dice.up_to(secs(1000)).as_nanos() as u64);
        node.world.start(Upstream::with_store(&self.policy, seed, self.terms), clock);
        (node.id, node.leaving) = (seed.to_string(), false);
        (node.link, node.link_at) = (Link::Asleep, self.now);
        (node.roster, node.roster_stuck_until) = (Roster::new(self.terms, seed), None);
        node.pushed.clear();
        self.set_sharing(n, self.terms.shared);
    }

    /// As the driver does when it finds that a folder has a predecessor or a successor, or no more.
    pub fn set_sharing(&mut self, n: usize, is_shared: bool) {
        let hears_news = self.pushes && self.store != Store::Killed && !self.nodes[n].is_cut_off;
        self.nodes[n].roster.on_store_change(is_shared, hears_news);
        let fleet = self.nodes[n].roster.state();
        self.steer(n, |guard, now| guard.set_fleet(fleet, now));
    }

    /// As with a user that may not subscribe.
    pub fn stop_pushing(&mut self) {
        self.pushes = false;
        (0..self.nodes.len()).for_each(|n| self.set_sharing(n, true));
    }

    fn apply(&mut self, id: &str, ask: &SyncRequest) -> Option<SyncReply> {
        let (clock, ledger) = (self.store_clock(), &mut self.spaces.upstream);
        let before = ledger.head.latest;
        let reply = ledger.apply(id, ask, clock);
        let news = ledger.news_since(before);
        if !news.facts.is_empty() {
            for node in self.nodes.iter_mut().filter(|node| node.roster.state().hears_news) {
                node.pushed.push_back((self.now + self.round_trip / 2, news.clone()));
                node.next_at = node.soonest();
            }
        }
        reply
    }

    /// Its exchanges take no time, unless the store is frozen.
    fn move_roster(&mut self, n: usize) {
        let (store_clock, node) = (self.store_clock(), &mut self.nodes[n]);
        let clock = node.world.clock();
        if self.store == Store::Frozen && node.roster_stuck_until.take().is_none() {
            node.roster_stuck_until = Some(self.now + self.terms.timeout);
            return;
        }
        node.roster_stuck_until = None;
        let ask = node.roster.sync_request(node.leaving);
        let is_up = self.store == Store::Up && !node.is_cut_off;
        match is_up.then(|| self.spaces.roster.apply(&node.id, &ask, store_clock)).flatten() {
            Some(reply) => node.roster.on_sync_reply(&reply, clock),
            None => node.roster.on_sync_error(clock),
        }
        node.world.guard.set_fleet(node.roster.state(), clock);
    }

    pub fn leave(&mut self, n: usize) {
        self.nodes[n].leaving = true;
        self.nodes[n].look_at_due();
    }

    pub fn set_store(&mut self, store: Store) {
        let was_killed = std::mem::replace(&mut self.store, store) == Store::Killed;
        if self.pushes && was_killed != (store == Store::Killed) {
            (0..self.nodes.len()).for_each(|n| self.set_sharing(n, true));
        }
        if store != Store::Up {
            return;
        }
        for (id, ask) in std::mem::take(&mut self.abandoned) {
            self.apply(&id, &ask);
        }
        for node in &mut self.nodes {
            if let Link::Stuck(ask) = &node.link {
                node.link = Link::Sent(ask.clone());
                node.link_at = self.now + self.dice.up_to(self.round_trip);
            }
        }
    }

    pub fn break_store(&mut self, store: Store, millis: Range<u64>) {
        self.run_until(millis.start);
        self.set_store(store);
        self.run_until(millis.end);
        self.set_store(Store::Up);
    }

    /// By then every call must have ended, and no instance may hold anything for one.
    pub fn finish(&mut self, millis: u64) {
        self.run_until(millis);
        assert!(self.calls().all(|call| call.end.is_some()), "a call never ended");
        for node in self.nodes.iter().filter(|node| !matches!(node.link, Link::Dead)) {
            assert_eq!(node.world.guard.load(), Load::default());
        }
    }

    pub fn run_until(&mut self, millis: u64) {
        let end = at(millis);
        self.nodes.iter_mut().for_each(|node| node.next_at = node.soonest());
        loop {
            let mut n = 0;
            for other in 1..self.nodes.len() {
                if self.nodes[other].next_at.as_nanos() < self.nodes[n].next_at.as_nanos() {
                    n = other;
                }
            }
            let node = &mut self.nodes[n];
            if node.next_at >= end {
                break;
            }
            self.now = self.now.max(node.next_at);
            node.world.now = self.now;
            if node.roster_at() == node.next_at {
                self.move_roster(n);
            } else if node.link_at == node.next_at {
                self.move_link(n);
            } else if let Some((_, news)) = node.pushed.pop_front_if(|(at, _)| *at <= self.now) {
                let clock = node.world.clock();
                node.world.guard.on_news(&news, clock);
            } else {
                node.world.step();
            }
            self.nodes[n].follow_up();
        }
        self.now = end;
        self.nodes.iter_mut().for_each(|node| node.world.now = end);
    }

    fn store_clock(&self) -> u64 {
        self.epoch * 1_000_000 + self.now.as_nanos() / 1000
    }

    fn move_link(&mut self, n: usize) {
        let one_way = self.dice.between(self.round_trip / 4, self.round_trip * 3 / 4);
        let (now, node) = (self.now, &mut self.nodes[n]);
        let clock = node.world.clock();
        let (link, link_at) = match std::mem::replace(&mut node.link, Link::Dead) {
            Link::Dead => (Link::Dead, Time::NEVER),
            Link::Asleep => {
                node.exchanges.push(now);
                node.has_left = node.leaving;
                (Link::Sent(node.world.guard.sync_request(node.leaving, clock)), now + one_way)
            }
            Link::Sent(ask) if self.store == Store::Frozen => {
                (Link::Stuck(ask), *node.exchanges.last().unwrap() + self.terms.timeout)
            }
            Link::Sent(ask) => {
                let (is_up, id) = (self.store == Store::Up && !node.is_cut_off, node.id.clone());
                let reply = is_up.then(|| self.apply(&id, &ask)).flatten();
                (Link::Answered(ask, reply.map(Box::new)), now + one_way)
            }
            Link::Stuck(ask) => {
                self.abandoned.push((node.id.clone(), ask.clone()));
                (Link::Answered(ask, None), now)
            }
            Link::Answered(..) if node.has_left => {
                self.move_roster(n);
                return self.crash(n);
            }
            Link::Answered(ask, reply) => {
                match reply {
                    Some(reply) => node.world.guard.on_sync_reply(&ask, &reply, clock),
                    None => node.world.guard.on_sync_error(clock),
                }
                (Link::Asleep, Time::NEVER)
            }
        };
        let node = &mut self.nodes[n];
        (node.link, node.link_at) = (link, link_at);
        node.look_at_due();
    }

    pub fn calls(&self) -> impl Iterator<Item = &Record> {
        self.nodes.iter().flat_map(|node| &node.world.calls)
    }

    pub fn sends(&self) -> impl Iterator<Item = &Attempt> {
        self.nodes.iter().flat_map(|node| &node.world.sends)
    }

    pub fn sent(&self) -> usize {
        self.sends().count()
    }

    pub fn sent_in(&self, millis: Range<u64>) -> usize {
        self.nodes.iter().map(|node| node.world.sent_in(millis.clone())).sum()
    }

    pub fn keeps_to(&self, rate: RateLimit) -> bool {
        within_rate(self.sends().map(|send| send.departs), rate)
    }

    pub fn refused(&self, code: &str) -> usize {
        self.calls().filter(|call| call.refused() == Some(code)).count()
    }

    pub fn failed(&self) -> usize {
        self.calls().filter(|call| !call.served()).count()
    }

    pub fn openings(&self) -> usize {
        self.nodes.iter().map(|node| node.world.openings().len()).sum()
    }

    /// The most attempts in flight at once, of those sent in this span.
    pub fn most_in_flight(&self, millis: Range<u64>) -> i32 {
        let sends = self.sends().filter(|s| (at(millis.start)..at(millis.end)).contains(&s.at));
        let mut steps: Vec<_> = sends.flat_map(|s| [(s.at, 1), (s.released, -1)]).collect();
        steps.sort();
        let levels = steps.iter().scan(0, |level, (_, step)| {
            *level += step;
            Some(*level)
        });
        levels.max().unwrap_or(0)
    }

    /// Exchanges a second, of the instance that makes most.
    pub fn chatter(&self, millis: Range<u64>) -> u64 {
        let span = at(millis.start)..at(millis.end);
        let count = |node: &Node| node.exchanges.iter().filter(|at| span.contains(at)).count();
        self.nodes.iter().map(count).max().unwrap() as u64 * 1000 / (millis.end - millis.start)
    }
}

impl Node {
    fn soonest(&self) -> Time {
        let is_alive = !matches!(self.link, Link::Dead);
        let pushed_at = self.pushed.front().filter(|_| is_alive).map_or(Time::NEVER, |(at, _)| *at);
        self.link_at.min(self.world.next_at()).min(self.roster_at()).min(pushed_at)
    }

    fn roster_at(&self) -> Time {
        match (&self.link, self.roster.sync_due()) {
            (Link::Dead, _) | (_, Time::NEVER) => Time::NEVER,
            (_, due) => self.roster_stuck_until.unwrap_or(self.world.when(due)).max(self.world.now),
        }
    }

    fn look_at_due(&mut self) {
        if let Link::Asleep = self.link {
            let (world, now) = (&self.world, self.world.now);
            let due = world.when(world.guard.sync_due());
            self.link_at = if self.leaving || due <= now { now } else { due + world.lateness };
        }
    }

    fn follow_up(&mut self) {
        self.world.follow_up();
        if self.world.guard.take_sync_wakeup() {
            self.look_at_due();
        }
        self.next_at = self.soonest();
    }
}
