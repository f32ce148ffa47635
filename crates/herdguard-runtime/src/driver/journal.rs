//! Tells the operator, in the log, what the guard has decided.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use herdguard_config::units::format_duration;
use herdguard_core::detect::Names;
use herdguard_core::policy::Unit;
use herdguard_core::{Event, EventKind, LaneSet, Outcome, WaitCause};
use parking_lot::Mutex;
use tracing::{Level, debug, enabled, info, warn};

use super::{CachedAnswer, Context, Observer};

/// An incident makes thousands of events a second, so each kind gets only a few lines in this time.
const WINDOW: Duration = Duration::from_secs(10);

/// Logs notable events, at a limited rate. At the debug level it also logs every event.
#[derive(Default)]
pub struct Journal {
    /// By upstream and kind of event, both of which are finite.
    windows: Mutex<HashMap<String, HashMap<&'static str, Window>>>,
}

struct Window {
    until: Instant,
    written: u32,
    left_out: u64,
}

impl Observer for Journal {
    fn observe(&self, events: &[Event], context: &Context<'_>) {
        for event in events {
            if enabled!(Level::DEBUG) {
                explain(event, context);
            }
            self.note(event, context);
        }
    }

    fn on_cached(&self, answer: &CachedAnswer, context: &Context<'_>) {
        let upstream = context.upstream;
        let Some((cause, age)) = answer.stale else {
            return debug!("{upstream}: {} joined a call in flight", context.request());
        };
        if let Some(left_out) = self.take_line(upstream, "stale", 1) {
            let (request, age) = (context.request(), Duration::from_secs(age.as_secs()));
            let more =
                (left_out > 0).then(|| format!(" (and {left_out} more since the last line)"));
            warn!(
                "{upstream}: served {request} from the cache, {} old ({cause}){}",
                format_duration(age),
                more.unwrap_or_default()
            );
        }
    }
}

#[cold]
fn explain(event: &Event, context: &Context<'_>) {
    let place = context.place(event);
    match context.subject {
        Some(subject) => {
            debug!(
                "{place}: call {}, {}: {event}{}",
                subject.number,
                subject.label(),
                sent_by(context)
            );
        }
        None => debug!("{place}: {event}"),
    }
}

fn sent_by(context: &Context<'_>) -> String {
    context.caller().map(|caller| format!(" [from {caller}]")).unwrap_or_default()
}

impl Journal {
    fn note(&self, event: &Event, context: &Context<'_>) {
        let (kind, lines) = match event.kind {
            EventKind::AttemptEnded { outcome: Some(Outcome::Failed(fault)), .. } => {
                (fault.code(), 1)
            }
            EventKind::Refused(refusal) | EventKind::WouldRefuse(refusal) => {
                (refusal.reason.code(), 1)
            }
            EventKind::WouldTimeOut(_) => ("would-time-out", 1),
            EventKind::Waiting { cause: WaitCause::Reservations(Unit::Money), .. } => {
                ("reserved", 1)
            }
            EventKind::BudgetEmpty => ("budget-empty", 1),
            EventKind::BreakerOpened { .. } => ("opened", 20),
            EventKind::BreakerClosed { .. } => ("closed", 20),
            EventKind::Held { .. } => ("held", 10),
            EventKind::Repeating { .. } => ("repeating", 10),
            EventKind::ProviderPaused { .. } => ("provider-paused", 1),
            EventKind::LimitLearned { .. } => ("learned", 5),
            EventKind::LimitLifted { .. } => ("lifted", 5),
            EventKind::OutOfCredit => ("out-of-credit", 1),
            EventKind::TooManyLabels(_) => ("too-many-labels", 1),
            EventKind::ManualPause { .. } => ("manual-pause", 20),
            EventKind::Drift { .. } => ("drift", 1),
            EventKind::StoreDown => ("store-down", 5),
            EventKind::StoreUp { .. } => ("store-up", 5),
            _ => return,
        };
        self.write(event, context, kind, lines);
    }

    #[cold]
    fn write(&self, event: &Event, context: &Context<'_>, kind: &'static str, lines: u32) {
        let Some(left_out) = self.take_line(context.upstream, kind, lines) else { return };
        let mode =
            if context.policy.calls_on(event.route).observes() { " (observing)" } else { "" };
        let line = format!(
            "{}{mode}: {}{}",
            context.place(event),
            describe(event, context),
            sent_by(context)
        );
        match event.kind {
            EventKind::BreakerClosed { .. }
            | EventKind::LimitLifted { .. }
            | EventKind::ManualPause { paused: false }
            | EventKind::StoreUp { .. } => info!("{line}"),
            _ if left_out > 0 => warn!("{line} (and {left_out} more like it since the last line)"),
            _ => warn!("{line}"),
        }
    }

    /// If a line may be written, returns how many were left out before it.
    fn take_line(&self, upstream: &str, kind: &'static str, lines: u32) -> Option<u64> {
        let now = Instant::now();
        let mut windows = self.windows.lock();
        if !windows.contains_key(upstream) {
            windows.insert(upstream.to_owned(), HashMap::new());
        }
        let unused = Window { until: now, written: 0, left_out: 0 };
        let window = windows.get_mut(upstream)?.entry(kind).or_insert(unused);
        if window.until <= now {
            (window.until, window.written) = (now + WINDOW, 0);
        }
        if window.written >= lines {
            window.left_out += 1;
            return None;
        }
        window.written += 1;
        Some(std::mem::take(&mut window.left_out))
    }
}

fn describe(event: &Event, context: &Context<'_>) -> String {
    let request = context.request();
    let rounded = |span: Duration| {
        format_duration(Duration::from_millis((span.as_millis() as u64).div_ceil(100) * 100))
    };
    let on = |lanes: LaneSet| {
        let named = event.lane.filter(|&lane| lanes.contains(lane)).and(context.lanes(lanes));
        match named {
            Some(name) => format!(" (for {name})"),
            // They came from another instance, which shares only their hashes.
            None if lanes != LaneSet::ALL => " (for some lanes)".to_owned(),
            None => String::new(),
        }
    };
    match event.kind {
        EventKind::AttemptEnded { outcome: Some(Outcome::Failed(fault)), .. } => {
            format!("{request} failed: {}", fault.code())
        }
        EventKind::Refused(refusal) => {
            format!("refused {request} ({}): {refusal}", refusal.reason.code())
        }
        EventKind::WouldRefuse(refusal) => {
            format!("would have refused {request} ({}): {refusal}", refusal.reason.code())
        }
        EventKind::Waiting { .. } => format!(
            "{request} waits, as the calls in progress could use all that is left of a spend \
             limit; each reserves its max_tokens, and a whole context window if it has a file, a \
             link or stored input"
        ),
        EventKind::BudgetEmpty => format!("the retry budget is empty, so {request} is not retried"),
        EventKind::BreakerOpened { lanes, .. }
        | EventKind::LimitLearned { lanes, .. }
        | EventKind::LimitLifted { lanes, .. } => format!("{event}{}", on(lanes)),
        EventKind::BreakerClosed { lanes, outage } => {
            format!("the breaker closed after {}{}", rounded(outage), on(lanes))
        }
        EventKind::Held { failures, until } => {
            let hold = rounded(until.since(event.at));
            format!("holding {request} for {hold}: it failed {failures} times in a row")
        }
        EventKind::Repeating { sends } => format!("{request} keeps repeating: sent {sends} times"),
        EventKind::ProviderPaused { lanes, until } => {
            let pause = rounded(until.since(event.at));
            format!(
                "the provider asked to wait at {request}; calls are paused for {pause}{}",
                on(lanes)
            )
        }
        EventKind::OutOfCredit => format!("the account is out of credit, at {request}"),
        EventKind::ManualPause { paused: true } => "paused by the operator".to_owned(),
        EventKind::ManualPause { paused: false } => "resumed by the operator".to_owned(),
        EventKind::Drift { limit, units } => format!(
            "the provider counts {units} more units this {} than the guard did; \
             look for calls that bypass it",
            limit.per.name()
        ),
        EventKind::StoreDown => {
            format!("the store is down: {}", context.detail.unwrap_or("no answer"))
        }
        EventKind::StoreUp { outage } => format!("the store is back after {}", rounded(outage)),
        _ => format!("{request}: {event}"),
    }
}
