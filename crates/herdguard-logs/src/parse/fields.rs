//! Takes the values of named fields, whatever the format.

use xxhash_rust::xxh3::xxh3_64;

use super::facts::{Cause, Handling};
use super::names::{CLIENT, HOST, Role};
use super::prose::is_method;
use super::stamp::Stamp;
use super::values::{delay_ms, duration_ms, status};
use super::{Format, Parser};
use crate::charge::Refusal;

/// The length of an epoch in nanoseconds.
const NANOS_DIGITS: usize = 19;

/// A plain `host` may be the machine that wrote the line, which seldom has a public name.
fn is_public_host(value: &str) -> bool {
    let ending = value.rsplit_once('.').map(|(_, ending)| ending);
    ending.is_some_and(|it| {
        it.starts_with(char::is_alphabetic) && !matches!(it, "internal" | "local" | "localdomain")
    })
}

fn is_of_upstream(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["upstream", "origin", "backend", "target"].iter().any(|word| name.contains(word))
}

/// The worst of a list such as `502, 200`.
fn worst_status(list: &str) -> Option<u16> {
    list.split(", ").try_fold(0, |worst, item| Some(status(item)?.max(worst)))
}

fn is_host(value: &str) -> bool {
    let in_host = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte);
    value.len() > 1 && value.len() < 256 && value.bytes().all(in_host)
}

impl Parser {
    /// Takes a named value, from a pair or from JSON.
    pub(super) fn field(&mut self, name: &str, role: Role, value: &str, depth: u8) {
        let is_nothing = || {
            matches!(
                value,
                "" | "-" | "0" | "null" | "nil" | "<nil>" | "None" | "none" | "false" | "False"
            )
        };
        let count = || value.split('/').next()?.parse::<u64>().ok().map(|n| n.min(255) as u8);
        let line = &mut self.line;
        // In other logs, `caller` is often a line of source code, and `host` who wrote the line.
        let role = match name {
            _ if !line.from_guard || role == Role::Key => role,
            "caller" | "peer" => Role::Source(CLIENT),
            "host" => Role::Id,
            "cache" if value == "stale" => return line.facts.handling = Handling::Stale,
            "fault" => {
                line.facts.cause = Cause::Down;
                role
            }
            "result" if value == "rate-limit" => {
                (line.facts.cause, line.failure) = (Cause::Throttled, true);
                role
            }
            _ => role,
        };
        if matches!(role, Role::Time | Role::SpareTime) && value.len() == NANOS_DIGITS {
            match name {
                "EdgeStartTimestamp" => line.edge_times[0] = value.parse().unwrap_or(0),
                "EdgeEndTimestamp" => line.edge_times[1] = value.parse().unwrap_or(0),
                _ => {}
            }
        }
        match role {
            Role::Time => return self.time_in_field(name, value),
            Role::SpareTime if line.stamp.is_none() && line.spare_stamp.is_none() => {
                let found = self.dates.find(value).map(|found| found.stamp);
                line.spare_stamp = found.or_else(|| Stamp::from_epoch(value));
                name.clone_into(&mut line.time_field);
            }
            Role::Level => {
                // The numbers are pino's and bunyan's.
                line.failure |= ["error", "fatal", "critical", "50", "60"]
                    .iter()
                    .any(|level| level.eq_ignore_ascii_case(value));
                line.facts.is_calm |= matches!(value, "info" | "INFO" | "debug" | "DEBUG");
                return;
            }
            Role::Message | Role::Wrapped => {
                self.guard_field(name, value);
                return self.scan_value(value, depth);
            }
            Role::Source(rank) => {
                if rank == HOST && line.host.is_empty() && is_public_host(value) && is_host(value) {
                    line.host.push_str(value);
                }
                return line.set_named_source(value, rank);
            }
            Role::Method => line.set_method(value),
            Role::Target if value.starts_with('/') || value.starts_with("http") => {
                line.set_target(value.split(' ').next().unwrap_or(value), true);
            }
            Role::Target if self.names.has_named(role) && !is_nothing() => {
                match value.split_once(' ') {
                    Some((_, url)) if url.starts_with(['/', 'h']) => self.scan_value(value, depth),
                    _ => line.set_target(&value.replace(' ', "_"), true),
                }
            }
            Role::Host if is_host(value) => value.clone_into(&mut line.host),
            Role::Query if !is_nothing() => value.clone_into(&mut line.query),
            Role::Status => self.status_field(name, value, depth),
            Role::SpareStatus => {
                // nginx lists the status of each server that it tried.
                let first = value.split([',', ' ']).next().and_then(status);
                line.has_other_failure |= first >= Some(500) && is_of_upstream(name);
                if let Some(status) = status(value).filter(|_| line.status.is_none()) {
                    line.set_status(status, name);
                }
            }
            Role::SystemError => line.has_other_failure |= !is_nothing(),
            Role::Upgrade => line.is_upgraded |= value.eq_ignore_ascii_case("websocket"),
            Role::Success => {
                let [yes, no] = ["true", "false"].map(|word| word.eq_ignore_ascii_case(value));
                (line.success, line.failure) = (line.success || yes, line.failure || no);
                line.success_denied |= no;
                if (yes || no) && line.status.is_none() {
                    name.clone_into(&mut line.status_field);
                }
            }
            Role::Duration { .. } if value == "-1" => line.is_untimed = true,
            Role::Duration { unit_ms } => line.set_duration(duration_ms(value, unit_ms)),
            Role::Error if !is_nothing() => {
                line.failure = true;
                self.scan_value(value, depth);
            }
            // `attempts: 3` may be how many are allowed.
            Role::Attempt if name.ends_with(['s', 'S']) => {
                line.facts.attempt = count().unwrap_or(0);
                line.retries_stated |= line.facts.attempt > 1;
            }
            Role::Attempt => {
                line.facts.attempt = count().unwrap_or(0);
                line.facts.retry |= line.facts.attempt > 1;
            }
            Role::Retries => {
                line.facts.attempt = count().unwrap_or(line.facts.attempt);
                let is_retry = count().map_or(value == "true", |count| count > 0);
                let may_be_setting = !name.eq_ignore_ascii_case("retry");
                *if may_be_setting { &mut line.retries_stated } else { &mut line.facts.retry } |=
                    is_retry;
            }
            Role::Delay { unit_ms } => {
                // Nobody waits a hundred seconds, or only a few milliseconds, to retry a call.
                let guess = if value.find('.').unwrap_or(value.len()) > 2 { 1 } else { 1000 };
                self.set_delay(delay_ms(value, "", unit_ms.or(Some(guess))));
            }
            Role::Timeout => line.timeout |= value.eq_ignore_ascii_case("true"),
            Role::Upstream => value.clone_into(&mut line.upstream),
            Role::UpstreamUrl => value.clone_into(&mut line.upstream_url),
            Role::RequestId if !is_nothing() => {
                line.request_tag = xxh3_64(value.as_bytes());
                if line.format == Format::Json {
                    line.request_id = u64::from_str_radix(value, 16).ok();
                }
            }
            Role::Id if !is_nothing() || value == "0" => line.add_id(name, value),
            Role::Key => line.choose(name, value),
            // A span is named `GET /path`. That may be only a template, so a URL's own field wins.
            Role::Other if name == "name" => match value.split_once(" /") {
                Some((method, path)) if is_method(method) && !path.contains(' ') => {
                    line.set_method(method);
                    line.set_target(&value[method.len() + 1..], false);
                }
                _ => line.add_loose(name, value),
            },
            Role::Other => line.add_loose(name, value),
            Role::Charge => {
                line.has_charge = true;
                line.add_loose(name, value);
            }
            _ => {}
        }
        self.line.has_pairs = true;
    }

    fn status_field(&mut self, name: &str, value: &str, depth: u8) {
        let line = &mut self.line;
        line.from_proxy |= matches!(name, "response_flags" | "elb_status_code");
        match status(value) {
            None if matches!(value, "0" | "-1") && !matches!(name, "code" | "result") => {
                line.is_status_negative = value == "-1";
                line.set_status(0, name);
            }
            None => {
                line.facts.unsent |= value == "unsent";
                let leading =
                    || worst_status(value).or_else(|| status(value.get(..4)?.strip_suffix(' ')?));
                if let Some(status) = line.status.is_none().then(leading).flatten() {
                    line.set_status(status, name);
                }
                let had_result = line.failure || line.success || line.timeout;
                self.scan_value(value, depth);
                let line = &mut self.line;
                if !had_result
                    && (line.failure || line.success || line.timeout)
                    && line.status.is_none()
                {
                    name.clone_into(&mut line.status_field);
                }
            }
            // A logged body may have a `code` of its own.
            Some(_) if name == "code" && line.status.is_some() => {}
            Some(status) => {
                line.set_status(status, name);
                // Nor does the `status` of a body undo a failure.
                line.status_is_final |= status >= 400 && !matches!(name, "code" | "result");
            }
        }
    }

    /// The `event`, `reason` and `cache` of the guard's access log.
    fn guard_field(&mut self, name: &str, value: &str) {
        let line = &mut self.line;
        line.facts.handling = match (name, value) {
            ("event", "attempt") => Handling::Attempt,
            ("event", "refusal") => Handling::Refusal,
            ("event", "cache") => Handling::Joined,
            ("event", "would_refuse") => Handling::WouldRefuse,
            ("reason", _) if line.from_guard => {
                line.facts.refusal =
                    Refusal::of(value).filter(|_| line.facts.handling == Handling::Refusal);
                if value == "breaker" {
                    line.facts.cause = Cause::Down;
                }
                return value.clone_into(&mut line.reason);
            }
            _ => return,
        };
        line.from_guard = true;
        line.facts.unsent |= value != "attempt";
        line.failure |= value == "refusal";
    }
}
