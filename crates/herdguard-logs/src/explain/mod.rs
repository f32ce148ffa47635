//! The second playing: counts what happened in each suspect span, and keeps those that the whole
//! log bears out.

mod stories;
mod tally;
mod words;

use std::cmp::Reverse;
use std::net::IpAddr;

use self::stories::Told;
use self::tally::Tally;
use crate::detect::{Kind, Scope, Survey, Suspect};
use crate::read::Log;
use crate::report::{Cost, Finding, Lines, Report, Rule, Unused};
use crate::{Error, Options, SECOND, calls, doubts, seconds};

const MAX_FINDINGS: usize = 200;

/// A request that succeeds no faster than this is a poll, if it does so from the start of the log
/// or is over within this many seconds.
const FASTEST_POLL: f64 = 5.0;
const MAX_WAIT: f64 = 120.0;

/// More sources than this, none of which calls this often a second, are a crowd.
const CROWD: usize = 10;
const SLOWEST_LOOPER: f64 = 0.2;

/// An endpoint that more sources than this call is popular, and not one program's bug.
const FEW_SOURCES: usize = 3;

/// A spike's mean must be this many times the mean before it, and last this many seconds.
const SPIKE_FACTOR: f64 = 2.5;
const SHORTEST_SPIKE: f64 = 10.0;
const FEWEST_TIMEOUTS: u64 = 5;

/// In seconds. Failures or slow calls that are over sooner are a blip, unless they are most of the log.
const SHORTEST_TROUBLE: f64 = 10.0;

struct Case<'a> {
    suspect: &'a Suspect,
    tally: Tally,
    /// The upstream's calls before the suspect's start.
    calls_before: u64,
}

pub(crate) fn report(log: &Log, survey: Survey, options: &Options) -> Result<Report, Error> {
    let (mut findings, mut omitted) = (Vec::new(), survey.alerts_dropped);
    let mut close = |case: Case<'_>| {
        if case.stands(log, &survey) {
            findings.extend(case.finding(log, options));
        }
        if findings.len() > MAX_FINDINGS {
            findings.sort_by_key(|told: &Told| Reverse(told.finding.calls));
            findings.pop();
            omitted += 1;
        }
    };
    if let Some(end) = survey.suspects.iter().map(|suspect| suspect.end).max() {
        let (mut coming, mut open) = (survey.suspects.iter().peekable(), Vec::<Case<'_>>::new());
        let mut so_far = vec![0; log.upstreams.len()];
        calls::play(log, (survey.range.0, survey.range.1.min(end)), |call| {
            let at = call.record.at;
            while let Some(suspect) = coming.next_if(|suspect| suspect.start <= at) {
                let calls_before = so_far[usize::from(suspect.upstream)];
                open.push(Case { suspect, tally: Tally::default(), calls_before });
            }
            while let Some(over) = open.iter().position(|case| case.suspect.end < at) {
                close(open.swap_remove(over));
            }
            open.iter_mut().for_each(|case| case.tally.add(case.suspect, call));
            so_far[usize::from(call.record.upstream)] += u64::from(!call.echo);
        })?;
        open.into_iter().for_each(&mut close);
    }
    let mut findings = stories::without_repeats(findings);
    findings.sort_by_key(|finding| (finding.rule, finding.start.nanos));
    let calls::Played { records, chatter, .. } = survey.played;
    let because = log.lines.unused_because;
    let lines = Lines {
        used: records - chatter,
        unused: log.lines.unused + chatter,
        unused_because: Unused { no_call: because.no_call + chatter, ..because },
        filtered: log.lines.filtered + log.lines.used.saturating_sub(records),
        first_unused: log.lines.first_unused.clone(),
        ..log.lines
    };
    Ok(Report {
        findings,
        findings_omitted: omitted,
        start: log.calendar.moment(survey.span.0),
        end: log.calendar.moment(survey.span.1),
        zone: log.calendar.zone_name(survey.span.0),
        calls: survey.calls,
        results: survey.results,
        doubts: doubts::find(log, &survey, options),
        has_durations: survey.has_durations,
        guard: survey.guard,
        lines,
        files: log.files.clone(),
        warnings: log.warnings.clone(),
        timeline: survey.timeline.finish(&log.calendar),
        spend: survey.spend,
    })
}

fn thousandths(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}

impl Case<'_> {
    /// A log shows less of a request than the guard sees, but it does show what came next.
    fn stands(&self, log: &Log, survey: &Survey) -> bool {
        let Self { suspect, tally, .. } = self;
        let rate = tally.calls as f64 / suspect.seconds().max(1.0);
        let before = seconds(suspect.start - survey.span.0);
        match &suspect.kind {
            Kind::Loop { failing, requests } => {
                let from_the_start = before < 20.0;
                if tally.identified * 2 >= tally.calls {
                    let short_wait = suspect.seconds() < MAX_WAIT && tally.failed * 5 < tally.calls;
                    let is_poll = !failing
                        && (from_the_start || short_wait)
                        && rate / requests.len() as f64 <= FASTEST_POLL;
                    return !is_poll && !self.is_popular(log, *failing);
                }
                // With no id, these may be many requests to one endpoint.
                let in_waves = |other: &Suspect| {
                    matches!(other.kind, Kind::Waves { .. }) && other.overlaps(suspect)
                };
                tally.sources.len() <= FEW_SOURCES
                    && !survey.suspects.iter().any(in_waves)
                    && (*failing || (!from_the_start && tally.bodied == 0))
            }
            // The short baseline of a short log can fall between two batches.
            Kind::Spike { baseline } => {
                let usual = if before > 1800.0 {
                    *baseline
                } else {
                    self.calls_before as f64 / before.max(1.0)
                };
                suspect.seconds() >= SHORTEST_SPIKE && rate >= usual * SPIKE_FACTOR
            }
            Kind::Timeouts { .. } => tally.calls >= FEWEST_TIMEOUTS,
            Kind::Failing(Scope::All) => true,
            Kind::Failing(Scope::Route(_)) => suspect.seconds() >= SHORTEST_TROUBLE,
            Kind::Failing(_) => {
                suspect.seconds() >= SHORTEST_TROUBLE || tally.failed * 4 >= survey.calls
            }
            Kind::Slow { .. } => suspect.seconds() >= SHORTEST_TROUBLE,
            Kind::Agent { .. }
            | Kind::Waves { .. }
            | Kind::FixedDelay { .. }
            | Kind::Stacked { .. } => true,
        }
    }

    /// Many callers that each ask now and then. A failing job may pass among many workers in the
    /// same way, so a failing request is popular only among clients' addresses.
    fn is_popular(&self, log: &Log, failing: bool) -> bool {
        let (sources, seconds) = (&self.tally.sources, self.suspect.seconds());
        let is_client = |&source: &u16| log.sources[usize::from(source)].parse::<IpAddr>().is_ok();
        sources.len() > CROWD
            && sources.values().all(|&calls| (calls as f64) < seconds * SLOWEST_LOOPER)
            && (!failing || sources.keys().filter(|source| is_client(source)).count() > CROWD)
    }

    fn finding(self, log: &Log, options: &Options) -> Option<Told> {
        let is_crowd = self.is_popular(log, true);
        let Self { suspect, mut tally, .. } = self;
        let (start, file, line) = tally.first?;
        let (lasted, (top_keys, keys)) = (tally.last - start, tally.top_keys());
        let gaps = tally.calls.saturating_sub(keys as u64).max(1);
        let period = seconds(lasted) * keys.max(1) as f64 / gaps as f64;
        let (rule, period) = match &suspect.kind {
            Kind::Agent { .. } => (Rule::AgentLoop, None),
            Kind::Loop { .. } => (Rule::RunawayLoop, Some(period)),
            Kind::Failing(scope) => {
                let mut rule = stories::rule(scope, &tally, period);
                // Many callers that ask for one missing thing are not retrying.
                if rule == Rule::EndlessRetry && is_crowd {
                    rule = Rule::SustainedFailure;
                }
                (rule, (rule == Rule::EndlessRetry).then_some(period))
            }
            Kind::Stacked { .. } => (Rule::StackedRetries, None),
            Kind::Slow { .. } => (Rule::Slowdown, None),
            Kind::Waves { period, .. } => (Rule::RetryWaves, Some(period.as_secs_f64())),
            Kind::FixedDelay { delays, .. } => {
                (Rule::FixedDelay, delays.first().map(|&ms| f64::from(ms) / 1000.0))
            }
            Kind::Spike { .. } => (Rule::RateSpike, None),
            Kind::Timeouts { .. } => (Rule::Timeouts, None),
        };
        let mut finding = Finding {
            rule,
            message: String::new(),
            fix: words::fix(rule),
            file: log.files.get(file as usize)?.name.clone(),
            line,
            upstream: log
                .upstreams
                .get(usize::from(suspect.upstream))
                .filter(|name| !name.is_empty())
                .cloned(),
            start: log.calendar.moment(start),
            end: log.calendar.moment(tally.last),
            duration_seconds: thousandths(seconds(lasted)),
            calls: tally.calls,
            failed: tally.failed,
            rate_per_second: thousandths(tally.calls as f64 / seconds(lasted.max(SECOND))),
            period_seconds: period.map(thousandths),
            top_keys,
            source_count: tally.sources.len(),
            top_sources: tally.top_sources(&log.sources),
            cost: options.price.as_ref().map(|price| Cost {
                amount: price.cost_of(tally.sent).to_string(),
                currency: price.currency.clone(),
            }),
            spent: tally.spent.costs(),
            tools: match &suspect.kind {
                Kind::Agent { tools, .. } => Some(tools.clone()),
                _ => None,
            },
            guard: tally.guard.finish(&log.upstreams[usize::from(suspect.upstream)], &log.reasons),
            close_up: tally.close_up.take().map(|steps| steps.finish(&log.calendar)),
        };
        finding.message = words::message(&suspect.kind, &finding, &tally, keys);
        let is_of_host = matches!(suspect.kind, Kind::Failing(Scope::Host(_)));
        let bound = match suspect.kind {
            Kind::Stacked { attempts, .. } => attempts.into(),
            _ => 0,
        };
        let is_last_resort = matches!(suspect.kind, Kind::Failing(Scope::All));
        let is_of_route = matches!(suspect.kind, Kind::Failing(Scope::Route(_)));
        Some(Told {
            finding,
            keys,
            is_of_host,
            is_of_route,
            host: tally.host,
            is_last_resort,
            bound,
        })
    }
}
