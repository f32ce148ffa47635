//! Finds the cycle of tool calls that a request ends with.

use super::digest::{self, Item};
use crate::json;

/// The most steps in a cycle.
const MAX_PERIOD: usize = 5;
const MAX_TOOLS: usize = 8;

/// The request ends with the same tool calls and the same results, in a cycle of 1 to 5 steps
/// that is repeated at least twice.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cycle {
    /// The same in each later request of the conversation while it stays in this cycle, whichever
    /// step it ends on, and in every process.
    pub key: u64,
    /// How many steps the run has, so it grows by one with each request.
    pub steps: u32,
    /// Whole repeats of the shortest cycle.
    pub repeats: u32,
    /// The distinct names of the cycle's tools, sorted. There are at most eight.
    pub tools: Vec<String>,
}

/// `conversation` gives a hash that tells this conversation from others.
pub(super) fn find(items: &[Item<'_>], conversation: impl FnOnce() -> u64) -> Option<Cycle> {
    // A step is some calls and then their results. The newest comes first.
    let steps = || {
        let is_whole = |step: &&[Item<'_>]| matches!(step, [a, .., z] if a.is_call && !z.is_call);
        items.chunk_by(|item, next| item.is_call || !next.is_call).rev().take_while(is_whole)
    };
    steps().nth(1)?;

    // `runs[period - 1]` is how many of the newest steps repeat with that period.
    let mut runs = [0; MAX_PERIOD];
    let mut hashes = Vec::new();
    for (index, step) in steps().enumerate() {
        let hash = digest::step(step);
        hashes.push(hash);
        for (run, period) in runs.iter_mut().zip(1..) {
            if *run == index && (index < period || hashes[index - period] == hash) {
                *run += 1;
            }
        }
        if runs.iter().all(|&run| run <= index) {
            break;
        }
    }

    // The longest run wins, or A A B A A B A A would be taken for a cycle of A alone.
    let repeated = runs.into_iter().zip(1..).filter(|&(run, period)| run >= 2 * period);
    let (run, period) = repeated.min_by_key(|&(run, _)| std::cmp::Reverse(run))?;

    let rotation = |start| {
        let cycle = hashes[..period].iter().cycle().skip(start).take(period);
        cycle.fold(0, |hash, &step| digest::mix(hash, step))
    };
    let key = digest::mix(conversation(), (0..period).map(rotation).min()?);
    let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let tools = tool_names(steps().take(period).flatten());
    Some(Cycle { key, steps: count(run), repeats: count(run / period), tools })
}

fn tool_names<'a>(items: impl Iterator<Item = &'a Item<'a>>) -> Vec<String> {
    let mut names: Vec<_> = items.filter(|item| item.is_call).map(|call| call.name).collect();
    names.sort_unstable();
    names.dedup();
    names.into_iter().take(MAX_TOOLS).map(|name| json::name(&json::unquote(name))).collect()
}
