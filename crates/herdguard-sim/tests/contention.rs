//! Our backoff code gives the figures of the model's own simulator.
#![cfg(test)]

use herdguard_sim::contention::{STRATEGIES, contend};

/// Calls and milliseconds of aws-samples/aws-arch-backoff-simulator, with 100 clients.
const REFERENCE: [(u64, u64); 5] =
    [(2426, 2036), (1865, 64_066), (811, 6687), (795, 4969), (998, 4550)];

#[test]
fn a_hundred_clients_come_within_8_percent_of_the_reference() {
    for (strategy, (calls, millis)) in STRATEGIES.into_iter().zip(REFERENCE) {
        let means = contend(strategy, 100, 1, &mut || {});
        for (ours, theirs) in [(means.calls, calls), (means.completion.as_millis() as u64, millis)]
        {
            assert!(ours.abs_diff(theirs) * 100 <= theirs * 8, "{strategy:?}: {ours} for {theirs}");
        }
    }
}

#[test]
fn a_client_alone_writes_once_in_four_legs() {
    for strategy in STRATEGIES {
        let means = contend(strategy, 1, 1, &mut || {});
        assert_eq!(means.calls, 1);
        assert!((38..42).contains(&means.completion.as_millis()));
    }
}
