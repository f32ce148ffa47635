//! Delivering one channel's messages, under the policy that guards any other call.

use std::sync::Arc;
use std::time::Duration;

use herdguard_config::{AlertsConfig, Channel};
use herdguard_core::policy::{Frequency, NonIdempotent, RateLimit, UpstreamPolicy};
use herdguard_core::{Ending, Event, Idempotency, Jitter, Outcome, Request};
use herdguard_runtime::driver::{Context, Departs, Guard, Next, Observer, Subject, random_seed};
use http::{Method, Uri};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::channels::{Fate, RESEND_EVERY, Transport};
use super::message::Message;
use super::{Alerts, TICK};

pub const ATTEMPT: Duration = Duration::from_secs(10);

/// Between calls for one message, each of which has its own retries.
const FIRST_REST: Duration = Duration::from_secs(2);
const MAX_REST: Duration = Duration::from_secs(60);

struct Notifier {
    channel: Channel,
    config: Arc<AlertsConfig>,
    guard: Arc<Guard>,
    jitter: Jitter,
    transport: Option<Transport>,
    /// Calls that have failed in a row.
    failures: u32,
    rests_until: Instant,
}

struct Unobserved;

impl Observer for Unobserved {
    fn observe(&self, _: &[Event], _: &Context<'_>) {}
}

pub async fn run(alerts: Arc<Alerts>, kind: &'static str) {
    let mut notifier: Option<Notifier> = None;
    let (mut resend_at, first_config) = (Instant::now(), alerts.config.load_full());
    loop {
        let config = alerts.config.load_full();
        let Some(channel) = config.channels.iter().find(|channel| channel.kind() == kind) else {
            sleep(TICK).await;
            continue;
        };
        // New settings start afresh, with no rest and a closed breaker.
        notifier.take_if(|old| {
            old.channel != *channel
                || old.config.ca_file != config.ca_file
                || old.config.proxy != config.proxy
        });
        // A service that a reload has brought in would otherwise hear only of these alerts' ends.
        if notifier.is_none()
            && matches!(channel, Channel::PagerDuty(_))
            && !Arc::ptr_eq(&config, &first_config)
        {
            let standing = alerts.grouper.lock().standing();
            alerts.outbox.lock().post_to(|it| it == kind, standing);
        }
        let notifier = notifier.get_or_insert_with(|| Notifier::new(channel, &config));
        let now = Instant::now();
        let mut next = alerts.outbox.lock().next(kind);
        let rested = now >= notifier.rests_until;
        let resends = matches!(channel, Channel::Alertmanager(_)) && now >= resend_at;
        if resends && rested && next.is_none() {
            resend_at = now + RESEND_EVERY;
            let standing = alerts.grouper.lock().standing();
            next = (!standing.is_empty()).then(|| Arc::new(Message::new(standing)));
        }
        match next.filter(|_| rested) {
            Some(message) => notifier.deliver(&message, &alerts).await,
            None => drop(timeout(TICK * 2, alerts.posted.notified()).await),
        }
    }
}

fn policy() -> UpstreamPolicy {
    let mut policy = UpstreamPolicy::default();
    // A message that arrives twice does less harm than one that never does.
    policy.calls.retry.non_idempotent = NonIdempotent::Always;
    // One request is sent until it is taken, which is just what the loop guard stops.
    policy.calls.loops = None;
    policy.calls.timeout.attempt = Some(ATTEMPT);
    policy.calls.wait = ATTEMPT;
    // The tightest of the services' limits is Telegram's, of 20 messages a minute to a group.
    let limit = Frequency { count: 20, per: Duration::from_secs(60) };
    policy.limits.rates = vec![RateLimit { limit, burst: 5 }];
    policy
}

impl Notifier {
    fn new(channel: &Channel, config: &Arc<AlertsConfig>) -> Self {
        let seed = || random_seed().unwrap_or_default();
        Self {
            channel: channel.clone(),
            config: Arc::clone(config),
            guard: Guard::new(channel.kind(), policy().into(), seed(), Arc::new(Unobserved), None),
            jitter: Jitter::new(seed()),
            transport: None,
            failures: 0,
            rests_until: Instant::now(),
        }
    }

    async fn deliver(&mut self, message: &Message, alerts: &Alerts) {
        let kind = self.channel.kind();
        match self.call(message, alerts).await {
            Ok(()) => {
                if std::mem::take(&mut self.failures) > 0 {
                    info!("alerts: {kind} works again");
                }
            }
            Err(why) => {
                let rest = FIRST_REST.saturating_mul(2u32.saturating_pow(self.failures));
                let half = rest.min(MAX_REST) / 2;
                self.rests_until = Instant::now() + half + self.jitter.up_to(half);
                self.failures = self.failures.saturating_add(1);
                if let Some(why) = why {
                    warn!("alerts: cannot deliver to {kind}: {why}; it will be tried again");
                }
            }
        }
    }

    /// `Ok` if the message is settled. An error has no cause if no attempt was let out.
    async fn call(&mut self, message: &Message, alerts: &Alerts) -> Result<(), Option<String>> {
        let kind = self.channel.kind();
        if self.transport.is_none() {
            // It reads certificates, and this thread accepts connections.
            let (channel, config) = (self.channel.clone(), Arc::clone(&self.config));
            let built = spawn_blocking(move || Transport::new(&channel, &config)).await;
            let built = built.map_err(|error| error.to_string()).flatten();
            self.transport = Some(built.inspect_err(|_| alerts.outbox.lock().note_failure(kind))?);
        }
        let transport = self.transport.as_mut().ok_or(None)?;
        let request = Request { idempotency: Idempotency::Unsafe, ..Request::default() };
        let mut call = self.guard.begin(
            request,
            Subject::new(Method::POST, &Uri::default(), 0),
            Departs::Later,
        );
        let mut why = None;
        while let Next::Send { deadline } = call.admitted().await {
            let _sending = alerts.sending.read().await;
            let Err(failure) = transport.send(message, deadline).await else {
                call.report(Outcome::status(200), true);
                call.end(Ending::Completed);
                alerts.outbox.lock().settle(kind, message, true);
                return Ok(());
            };
            call.report(failure.outcome, true);
            if failure.fate == Fate::Hopeless {
                warn!("alerts: gave up on a message to {kind}: {}", failure.why);
                alerts.outbox.lock().settle(kind, message, false);
                call.end(Ending::Completed);
                return Ok(());
            }
            alerts.outbox.lock().note_failure(kind);
            if failure.fate == Fate::Doubtful {
                alerts.outbox.lock().put_off(kind);
            }
            why = Some(failure.why);
        }
        call.end(Ending::Completed);
        Err(why)
    }
}
