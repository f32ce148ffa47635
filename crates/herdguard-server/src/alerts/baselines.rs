//! Keeps each upstream's baseline in the store, so that a restart does not blind `rate-spike`.
//!
//! A fleet keeps the highest of its instances' baselines. A lower one could raise a false alarm on
//! the instance that took it up.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use herdguard_core::detect::Baseline;
use herdguard_core::ledger::micros;
use herdguard_core::sync::{FactWrite, When, Written};
use herdguard_runtime::driver::Guard;
use herdguard_runtime::store::{StoreError, system_clock};
use tokio::time::{Instant, sleep};

use super::board::Watch;
use super::{Alerts, TICK};
use crate::shared::Shared;

const KEY: &str = "baseline";
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// After this long, a fleet's baseline gives way to a lower one.
const HIGHEST_FOR: Duration = Duration::from_secs(600);

/// A baseline is saved when it has moved by this part of itself, and by more than `NOISE`.
const CHANGE: f64 = 0.1;
const NOISE: f64 = 0.01;

struct Saved {
    baseline: Baseline,
    at: Instant,
}

pub async fn run(alerts: Arc<Alerts>, shared: Arc<Shared>) {
    let mut saved = HashMap::new();
    loop {
        let settings = shared.settings.load_full();
        saved.retain(|name: &String, _| settings.target(name).is_some());
        let guards: Vec<_> = settings.targets().map(|(_, at)| Arc::clone(at.guard())).collect();
        drop(settings);
        for guard in guards {
            let Some(watch) = alerts.watch_of(guard.name()) else { continue };
            if watch.is_store_down() {
                continue;
            }
            let kept = match saved.get(guard.name()) {
                None => restore(&guard, &watch).await,
                Some(last) if is_due(last, watch.baseline()) => {
                    save(&guard, watch.baseline(), last.baseline).await
                }
                Some(_) => continue,
            };
            if let Ok(baseline) = kept {
                saved.insert(guard.name().to_owned(), Saved { baseline, at: Instant::now() });
            }
        }
        sleep(TICK).await;
    }
}

fn is_due(last: &Saved, now: Baseline) -> bool {
    let has_moved = |old: f64, new: f64| (new - old).abs() > (old * CHANGE).max(NOISE);
    has_moved(last.baseline.rate, now.rate)
        || has_moved(last.baseline.seen, now.seen)
        || (now.seen > 0.0 && last.at.elapsed() > LIFETIME / 7)
}

fn read(written: &Written) -> Option<Baseline> {
    serde_json::from_str(&written.fact.as_ref()?.value).ok()
}

async fn restore(guard: &Guard, watch: &Watch) -> Result<Baseline, StoreError> {
    let stored = read(&guard.write_fact(FactWrite::read(KEY)).await?).unwrap_or_default();
    watch.restore(stored);
    Ok(stored)
}

async fn save(guard: &Guard, own: Baseline, last: Baseline) -> Result<Baseline, StoreError> {
    let value = serde_json::to_string(&own).unwrap_or_default();
    let until = system_clock()().saturating_add(micros(LIFETIME));
    let write = |when| guard.write_fact(FactWrite::new(KEY, &value, until, when));
    let written = write(When::OlderThan(HIGHEST_FOR)).await?;
    let is_ours = |stored: Baseline| (stored.rate - last.rate).abs() < NOISE / 100.0;
    if !written.won && read(&written).is_none_or(|it| is_ours(it) || it.rate < own.rate) {
        write(When::ALWAYS).await?;
    }
    Ok(own)
}
