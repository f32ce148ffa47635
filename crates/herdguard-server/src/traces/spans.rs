//! A call as spans, by OpenTelemetry's semantic conventions for HTTP. The names are a public
//! interface, listed in `docs/traces.md`.

use std::time::{Duration, SystemTime};

use herdguard_config::UpstreamConfig;
use herdguard_core::policy::Meaning;
use herdguard_core::{CallEnd, Event, Fault, Outcome, RouteId};
use herdguard_runtime::driver::{CachedAnswer, Context, Subject};
use http::Method;
use http::uri::Authority;
use opentelemetry::KeyValue;
use opentelemetry::trace::{
    Span as _, SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId,
    TraceState, Tracer,
};
use opentelemetry_sdk::trace::{SdkTracer, Span};

use url::Position;

use super::record::{Attempt, Record};
use crate::access_log::valid_traceparent;
use crate::labels::Ended;

/// Any other is `_OTHER`, as a caller can make methods up.
const METHODS: [&str; 10] =
    ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE", "QUERY"];

/// An upstream's URL, without secrets.
pub struct Base {
    url: String,
    path: String,
    scheme: String,
    host: String,
    port: Option<u16>,
}

impl Base {
    pub fn of(upstream: &UpstreamConfig) -> Self {
        let url = &upstream.url;
        let shown = upstream.display_url();
        Self {
            path: shown.get(url[..Position::BeforePath].len()..).unwrap_or_default().to_owned(),
            url: shown,
            scheme: url.scheme().to_owned(),
            host: url.host_str().unwrap_or_default().to_owned(),
            port: url.port_or_known_default(),
        }
    }
}

pub struct Spans<'a> {
    pub tracer: &'a SdkTracer,
    pub context: &'a Context<'a>,
    pub subject: &'a Subject,
    pub base: Option<&'a Base>,
}

impl Spans<'_> {
    /// Gives the number of spans, which is 0 for a call that is not sampled.
    pub fn of_call(&self, record: &Record, ended: &Event, end: CallEnd, took: Duration) -> u64 {
        let now = SystemTime::now();
        let ago = |age| now.checked_sub(age).unwrap_or(now);
        let Some(mut call) = self.start_call(ago(took)) else { return 0 };
        let request = self.request(ended.route);
        let parent =
            opentelemetry::Context::new().with_remote_span_context(call.span_context().clone());
        for (number, attempt) in (1..).zip(&record.attempts) {
            let builder = self.tracer.span_builder(self.method().unwrap_or("HTTP"));
            let mut span = (builder.with_kind(SpanKind::Client))
                .with_start_time(ago(ended.at.since(attempt.sent)))
                .with_attributes(request.iter().cloned())
                .start_with_context(self.tracer, &parent);
            describe_attempt(
                &mut span,
                attempt,
                end == CallEnd::CutOff && number == record.attempts.len(),
            );
            span.end_with_timestamp(attempt.ended.map_or(now, |at| ago(ended.at.since(at))));
        }
        call.set_attributes(request);
        describe_call(&mut call, record, end);
        call.end_with_timestamp(now);
        1 + record.attempts.len() as u64
    }

    pub fn of_cached(&self, answer: &CachedAnswer) -> u64 {
        let now = SystemTime::now();
        let Some(mut call) = self.start_call(now) else { return 0 };
        call.set_attributes(self.request(answer.route));
        let cache = if answer.stale.is_some() { "stale" } else { "joined" };
        call.set_attribute(KeyValue::new("herdguard.cache", cache));
        set_result(
            &mut call,
            Some(answer.status),
            (answer.status >= 500).then(|| answer.status.to_string()),
        );
        call.end_with_timestamp(now);
        1
    }

    fn start_call(&self, start: SystemTime) -> Option<Span> {
        let parent = match self.subject.traceparent().and_then(callers_span) {
            Some(caller) => opentelemetry::Context::new().with_remote_span_context(caller),
            None => opentelemetry::Context::new(),
        };
        let name = format!("{} {}", self.method().unwrap_or("HTTP"), self.context.upstream);
        let builder = self.tracer.span_builder(name).with_kind(SpanKind::Server);
        let span = builder.with_start_time(start).start_with_context(self.tracer, &parent);
        Some(span).filter(Span::is_recording)
    }

    fn method(&self) -> Option<&'static str> {
        METHODS.into_iter().find(|method| self.subject.method() == method)
    }

    /// The attributes that a call and its attempts share.
    fn request(&self, route: RouteId) -> Vec<KeyValue> {
        let Self { context, subject, base, .. } = self;
        let label = subject.label();
        // A tunnel has no URL.
        let target = label.split_once(' ').filter(|_| subject.method() != Method::CONNECT);
        let target = target.map(|(_, target)| target);
        let path = target.map(|target| target.split_once('?').unwrap_or((target, "")));
        let url = base.zip(target).map(|(base, target)| format!("{}{target}", base.url));
        let whole_path = path.map(|(path, _)| [base.map_or("", |base| &base.path), path].concat());
        let made_up = label.split(' ').next().filter(|_| self.method().is_none());
        let other = subject.host().and_then(|host| host.parse::<Authority>().ok());
        let (host, port) = match &other {
            Some(other) => (Some(other.host()), other.port_u16()),
            None => (base.map(|base| &*base.host), base.and_then(|base| base.port)),
        };
        let sender = subject.identity();
        let texts = [
            ("http.request.method", Some(self.method().unwrap_or("_OTHER"))),
            ("http.request.method_original", made_up),
            ("server.address", host.map(|host| host.trim_matches(['[', ']']))),
            ("url.full", url.as_deref()),
            ("url.scheme", base.map(|base| &*base.scheme)),
            ("url.path", whole_path.as_deref()),
            ("url.query", path.map(|(_, query)| query).filter(|query| !query.is_empty())),
            ("herdguard.upstream", Some(context.upstream)),
            ("herdguard.route", context.policy.route(route).map(|route| &*route.name)),
            ("herdguard.fallback_for", subject.fallback_for()),
            ("herdguard.caller", sender.and_then(|it| Some(it.caller.as_ref()?.as_str()))),
            ("herdguard.tenant", sender.and_then(|it| Some(it.tenant.as_ref()?.as_str()))),
            ("herdguard.job", sender.and_then(|it| Some(it.job.as_ref()?.as_str()))),
        ];
        let texts =
            texts.into_iter().filter_map(|(key, text)| Some(KeyValue::new(key, text?.to_owned())));
        texts.chain(port.map(|port| KeyValue::new("server.port", i64::from(port)))).collect()
    }
}

fn callers_span(traceparent: &str) -> Option<SpanContext> {
    let mut fields = valid_traceparent(traceparent)?.split('-').skip(1);
    let (trace, span) =
        (TraceId::from_hex(fields.next()?).ok()?, SpanId::from_hex(fields.next()?).ok()?);
    let flags = TraceFlags::new(u8::from_str_radix(fields.next()?, 16).ok()?) & TraceFlags::SAMPLED;
    Some(SpanContext::new(trace, span, flags, true, TraceState::NONE))
}

fn describe_attempt(span: &mut Span, attempt: &Attempt, is_cut_off: bool) {
    if attempt.number > 1 {
        span.set_attribute(KeyValue::new(
            "http.request.resend_count",
            i64::from(attempt.number - 1),
        ));
    }
    span.set_attribute(KeyValue::new("herdguard.result", Ended::of(attempt.outcome).result()));
    let status = match attempt.outcome {
        Some(Outcome::Answered(answer)) => Some(answer.status),
        _ => None,
    };
    let error = attempt.outcome.and_then(|outcome| error_type(outcome, 400));
    set_result(span, status, error.or_else(|| is_cut_off.then(|| "cut-off".to_owned())));
}

fn describe_call(span: &mut Span, record: &Record, end: CallEnd) {
    span.set_attribute(KeyValue::new("herdguard.attempts", record.attempts.len() as i64));
    if let Some(reason) = record.refusal {
        span.set_attribute(KeyValue::new("herdguard.refusal", reason.code()));
    }
    if let Some(reason) = record.would_refuse {
        span.set_attribute(KeyValue::new("herdguard.would_refuse", reason.code()));
    }
    let outcome = record.attempts.last().and_then(|attempt| attempt.outcome);
    let status = outcome.map(|outcome| match outcome {
        Outcome::Answered(answer) => answer.status,
        Outcome::Failed(Fault::Timeout | Fault::ConnectTimeout) => 504,
        Outcome::Failed(Fault::Local) => 503,
        Outcome::Failed(Fault::Connect | Fault::Tls | Fault::Reset) => 502,
    });
    let (status, error) = match end {
        CallEnd::Completed => (status, outcome.and_then(|outcome| error_type(outcome, 500))),
        CallEnd::Refused => record.refusal.map(|it| (it.status(), it.code().to_owned())).unzip(),
        CallEnd::CutOff => (status, Some("cut-off".to_owned())),
        // An SDK closes a stream once it has read the last event.
        CallEnd::CallerLeft if outcome.is_some_and(|it| error_type(it, 400).is_none()) => {
            (status, None)
        }
        CallEnd::CallerLeft => (None, Some("caller-left".to_owned())),
        CallEnd::BadRequest => (None, Some("bad-request".to_owned())),
    };
    set_result(span, status, error);
}

/// By the conventions, errors start at 400 for a client's span and at 500 for a server's. An API may
/// also report one within a 200.
fn error_type(outcome: Outcome, first_error: u16) -> Option<String> {
    match outcome {
        Outcome::Failed(fault) => Some(fault.code().to_owned()),
        Outcome::Answered(answer) if answer.status >= first_error => {
            Some(answer.status.to_string())
        }
        Outcome::Answered(answer) if answer.status < 400 && answer.meaning != Meaning::Success => {
            Some(Ended::of(Some(outcome)).result().to_owned())
        }
        Outcome::Answered(_) => None,
    }
}

fn set_result(span: &mut Span, status: Option<u16>, error: Option<String>) {
    span.set_attributes(status.map(|it| KeyValue::new("http.response.status_code", i64::from(it))));
    if let Some(error) = error {
        span.set_attribute(KeyValue::new("error.type", error));
        span.set_status(Status::error(""));
    }
}
