//! Finds the spans in which one route kept failing, however small a share of its host's calls it
//! has. A route is a method and a URL, less its ids and its query.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::SECOND;
use crate::calls::Call;
use crate::episodes::{Episode, Found, Thresholds, tells_of_api};
use crate::key::is_id;
use crate::parse::{Cause, Outcome};

/// The score grows while over half of the calls fail. A route that looks things up may often
/// answer 404, so with a 4xx it takes four in five.
const SUCCESS_SCORE: i64 = 4;
const FAILURE_SCORE: i64 = 4;
const REJECTED_SCORE: i64 = 1;

const THRESHOLDS: Thresholds = Thresholds { score: 20, failures: 20 };
const SILENCE: i64 = 600 * SECOND;

/// Up to this many stems are quicker to compare with a key than its route is to hash.
const FEW_STEMS: usize = 24;
const MAX_OPEN: usize = 1024;

#[derive(Default)]
pub(crate) struct Detector {
    open: HashMap<u64, Episode>,
    /// Each open route, and what all of its keys start with.
    stems: Vec<(u64, Vec<u8>)>,
    found: Found,
    next_sweep: i64,
}

/// A key's method, its host, and the parts of its path, with `{id}` for each id.
fn parts(key: &[u8]) -> Option<(&[u8], &[u8], impl Iterator<Item = &[u8]>)> {
    let mut words = key.split(|byte| matches!(byte, b' ' | b'?'));
    let (method, url) = (words.next()?, words.next()?);
    let (host, path) = url.split_at(url.iter().position(|&byte| byte == b'/')?);
    let path = path
        .split(|&byte| byte == b'/')
        .skip(1)
        .map(|part| if is_id(part) { b"{id}" } else { part });
    (!host.contains(&b'=')).then_some((method, host, path))
}

/// A hash of the call's route, if it has a URL.
pub(crate) fn of(call: &Call<'_>) -> Option<u64> {
    let (method, host, path) = parts(call.record.key)?;
    Some([method, host].into_iter().chain(path).fold(0, |hash, it| xxh3_64_with_seed(it, hash)))
}

/// `GET api.example/v1/labels/{id}`, not yet fit to show.
pub(crate) fn name(call: &Call<'_>) -> Option<String> {
    let (method, host, path) = parts(call.record.key)?;
    let mut name = [method, host].join(&b' ');
    path.for_each(|part| name.extend(b"/".iter().chain(part)));
    Some(String::from_utf8_lossy(&name).into_owned())
}

/// A key up to where another of the same route could first differ.
fn stem(key: &[u8]) -> &[u8] {
    let Some((method, host, path)) = parts(key) else { return &[] };
    let fixed: usize = path.take_while(|part| *part != b"{id}").map(|part| 1 + part.len()).sum();
    key.get(..method.len() + 1 + host.len() + fixed).unwrap_or_default()
}

impl Detector {
    pub fn observe(&mut self, call: &Call<'_>) {
        if call.failed {
            return self.on_failure(call);
        }
        if self.open.is_empty() || call.record.facts.outcome != Outcome::Success {
            return;
        }
        self.sweep(call.record.at);
        let starts_key = |(_, stem): &(u64, Vec<u8>)| call.record.key.starts_with(stem);
        if self.stems.len() <= FEW_STEMS && !self.stems.iter().any(starts_key) {
            return;
        }
        let Some(route) = of(call) else { return };
        let Some(episode) = self.open.get_mut(&route) else { return };
        if episode.on_success(SUCCESS_SCORE, THRESHOLDS) {
            self.found.add(*episode, THRESHOLDS);
            self.open.remove(&route);
            self.stems.retain(|(open, _)| *open != route);
        }
    }

    fn on_failure(&mut self, call: &Call<'_>) {
        let (at, is_rejected) = (call.record.at, call.record.facts.cause == Cause::Rejected);
        // A 404 for `/favicon.ico` is one request's, and is judged as that.
        if !tells_of_api(call) || (is_rejected && !call.identified) {
            return;
        }
        let Some(route) = of(call) else { return };
        self.sweep(at);
        if self.open.len() >= MAX_OPEN && !self.open.contains_key(&route) {
            self.make_room();
        }
        let episode = self.open.entry(route).or_insert_with(|| {
            self.stems.push((route, stem(call.record.key).to_vec()));
            Episode::new(route, at)
        });
        episode.on_failure(at, if is_rejected { REJECTED_SCORE } else { FAILURE_SCORE });
    }

    /// Ends the episodes that have fallen silent.
    fn sweep(&mut self, now: i64) {
        if now >= self.next_sweep {
            self.next_sweep = now.saturating_add(SILENCE / 10);
            self.close(|episode| now - episode.last_failure > SILENCE);
        }
    }

    /// A scanner asks for many routes, once each. The half with the fewest failures go.
    fn make_room(&mut self) {
        let rank = |episode: &Episode| (episode.failures, episode.last_failure, episode.subject);
        let mut ranks: Vec<_> = self.open.values().map(rank).collect();
        ranks.sort_unstable();
        let middle = ranks.get(MAX_OPEN / 2).copied().unwrap_or_default();
        self.close(|episode| rank(episode) < middle);
    }

    /// In a fixed order, so that the report is the same on every run.
    fn close(&mut self, is_over: impl Fn(&Episode) -> bool) {
        let mut over: Vec<_> = self.open.extract_if(|_, it| is_over(it)).map(|it| it.1).collect();
        self.stems.retain(|(route, _)| self.open.contains_key(route));
        over.sort_unstable_by_key(|episode| (episode.start, episode.subject));
        for episode in over {
            self.found.add(episode, THRESHOLDS);
        }
    }

    pub fn finish(mut self) -> Found {
        self.close(|_| true);
        self.found
    }
}
