//! Trying the channels, with no guard running.

use std::io;

use herdguard_config::{AlertsConfig, Channel};
use herdguard_runtime::driver::random_seed;
use jiff::Timestamp;
use serde::Serialize;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::Instant;

use super::channels::Transport;
use super::message::Message;
use super::notifier::ATTEMPT;
use super::report::{Basis, Report, Status, rfc3339};

#[derive(Debug, Serialize)]
pub struct Trial {
    pub channel: &'static str,
    pub delivered: bool,
    pub error: Option<String>,
}

/// One attempt on each channel, all at once.
pub fn send_samples(config: &AlertsConfig) -> io::Result<Vec<Trial>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let trials = LocalSet::new().block_on(&runtime, async {
        let mut sending = Vec::new();
        for channel in &config.channels {
            let transport = Transport::new(channel, config);
            let message = sample_for(channel);
            let task = spawn_local(async move {
                transport?.send(&message, Instant::now() + ATTEMPT).await.map_err(|it| it.why)
            });
            sending.push((channel.kind(), task));
        }
        let mut trials = Vec::new();
        for (channel, task) in sending {
            let error = task.await?.err();
            trials.push(Trial { channel, delivered: error.is_none(), error });
        }
        Ok(trials)
    });
    // A name lookup that hangs must not hold the command.
    runtime.shutdown_background();
    trials
}

/// Nothing else would close the incident that the sample opens in PagerDuty.
fn sample_for(channel: &Channel) -> Message {
    let firing = report();
    let resolved = matches!(channel, Channel::PagerDuty(_)).then(|| firing.clone().resolved());
    Message::new([firing].into_iter().chain(resolved).collect())
}

pub(super) fn report() -> Report {
    Report {
        id: Some(format!("{:016x}", random_seed().unwrap_or_default())),
        rule: "test".into(),
        status: Status::Firing,
        upstream: "sample".into(),
        route: None,
        request: Some("GET /track/5512".into()),
        caller: Some("checkout".into()),
        caller_basis: Some(Basis::Request),
        summary: "Someone ran `herdguard alerts test`.".into(),
        action: "The guard sent this sample.".into(),
        advice: "Nothing: this channel works.".into(),
        started_at: rfc3339(Timestamp::now()),
        ended_at: None,
    }
}
