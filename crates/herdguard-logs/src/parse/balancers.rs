//! The lines of load balancers, which put the status before the request.

use super::names::CLIENT;
use super::{Format, Parser};

impl Parser {
    /// `client [time] frontend backend/server 0/0/0/4/5 503 212 - - ---- ... "GET / HTTP/1.1"`.
    pub(super) fn haproxy_line(&mut self, before: &str, after: &str) -> bool {
        let Some(rest) = after.strip_prefix("] ").filter(|_| before.ends_with(" [")) else {
            return false;
        };
        let mut fields = rest.split(' ').skip(2);
        let Some(timers) = fields.next().filter(|it| it.split('/').count() == 5) else {
            return false;
        };
        let Some(status) = fields.next().and_then(|it| it.parse::<i16>().ok()) else {
            return false;
        };
        let request = rest.rsplit_once(" \"").map_or("", |(_, request)| request);
        self.balanced(Format::Haproxy, request, status, ["accept_date", "status_code"]);
        // The state at termination starts with `s` if the server's time ran out.
        self.line.timeout = fields.nth(3).is_some_and(|state| state.starts_with('s'));
        self.line.set_duration(timers.rsplit('/').next().and_then(|total| total.parse().ok()));
        self.line.set_named_source(before.rsplit(' ').nth(1).unwrap_or_default(), CLIENT);
        true
    }

    /// `time balancer client target 0.000 0.002 0.000 503 503 120 300 "GET url HTTP/1.1" ...`, from
    /// AWS's Application and Classic Load Balancers.
    pub(super) fn aws_line(&mut self, before: &str, after: &str) -> bool {
        if self.dates.places != 6
            || !matches!(before, "" | "http " | "https " | "h2 " | "grpcs " | "ws " | "wss ")
        {
            return false;
        }
        let Some((head, request)) = after.split_once(" \"") else { return false };
        let mut fields = head.split_ascii_whitespace();
        let [_, client, _, _, seconds, _, status, _, _, sent, more] =
            std::array::from_fn(|_| fields.next().unwrap_or_default());
        let (Ok(seconds), Ok(_), "") = (seconds.parse::<f64>(), sent.parse::<u64>(), more) else {
            return false;
        };
        // A TCP listener logs no status.
        let Ok(status) = status.parse() else { return false };
        self.balanced(Format::Alb, request, status, ["time", "elb_status_code"]);
        self.line.set_duration(Some(seconds * 1000.0));
        self.line.set_named_source(client, CLIENT);
        true
    }

    /// A status below zero means that no answer was sent.
    fn balanced(&mut self, format: Format, request: &str, status: i16, names: [&str; 2]) {
        let mut request = request.split([' ', '"']);
        if let (Some(method), Some(target)) = (request.next(), request.next()) {
            self.line.set_method(method);
            self.line.set_target(target, true);
        }
        self.line.format = format;
        names[0].clone_into(&mut self.line.time_field);
        self.line.set_status(status.try_into().unwrap_or(0), names[1]);
    }
}
