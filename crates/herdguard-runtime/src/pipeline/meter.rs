//! The meter's part in a call: what it may cost before it leaves, and where its bill is read.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use herdguard_config::UpstreamConfig;
use herdguard_core::policy::{self, CallPolicy, LONG_TIMEOUT, Meaning};
use herdguard_core::{Answer, Bill, Estimate, Fingerprint, ToolCycle};
use herdguard_meter::{Format, Kind, Meter, PointerReader, Quote, kind, parse_units};
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderName, StatusCode};
use xxhash_rust::xxh3::xxh3_64;

use super::attempt::Transport;
use super::body::{ByteStream, Gauge, ReadAhead, Reading, Reply, Until, Upload, decode};
use super::describe::Request;
use super::gauge::TokenGauge;
use super::usage_option::{UsageOption, may_reject};
use crate::driver::Subject;

/// Under a limit, a request up to this size is read whole before it leaves. A larger one is quoted
/// from its start.
const MAX_PROMPT: usize = 32 << 20;

type MakeMeter = Box<dyn FnOnce() -> Arc<Meter> + Send>;

/// What the metered calls to one upstream share.
pub(super) struct Meters {
    /// The path of its URL.
    base: String,
    /// The table of prices takes time and memory, so it is read at the start only for an upstream
    /// that is likely to need it.
    meter: LazyLock<Arc<Meter>, MakeMeter>,
    usage_option: UsageOption,
}

/// One call on a route that has a meter.
pub(super) struct Metered<'a> {
    meters: &'a Meters,
    policy: &'a CallPolicy,
    source: Source<'a>,
    /// `None` for a call that the meter cannot read.
    pub estimate: Option<Estimate>,
    asking: Asking,
    /// That of the latest attempt, if its response's head or whole body has given it.
    pub bill: Option<Bill>,
}

/// Where the bill is to come from.
enum Source<'a> {
    Nowhere,
    Header(&'a HeaderName),
    Pointer(&'a str),
    /// The request has yet to be read. It is at this path of the provider.
    Prompt(Format, String),
    Usage(Arc<Quote>),
}

/// Whether the guard has asked the stream for its usage.
enum Asking {
    No,
    /// With the body as it came.
    Yes(Bytes),
    /// The server has turned that down.
    Rejected(Bytes),
    NoLonger,
}

impl Meters {
    pub fn of(config: &UpstreamConfig) -> Self {
        let (url, prices) = (config.url.to_string(), config.prices.clone());
        let meter: LazyLock<_, MakeMeter> =
            LazyLock::new(Box::new(move || Arc::new(Meter::new(&url, &prices))));
        let mut meterings =
            config.policy.route_ids().map(|id| &config.policy.calls_on(id).metering);
        if meterings.any(|it| it.reads_tokens() && it.unit_price.is_none()) {
            LazyLock::force(&meter);
        }
        let base = config.url.path().trim_end_matches('/').to_owned();
        Self { base, meter, usage_option: UsageOption::default() }
    }

    /// Boxed, to keep the future of every other call small.
    pub fn for_call<'a>(
        &'a self,
        request: &Request<'_>,
        policy: &'a CallPolicy,
    ) -> Option<Box<Metered<'a>>> {
        let free = Some(Estimate::default());
        let (source, estimate) = match &policy.metering.meter {
            policy::Meter::Off => return None,
            policy::Meter::Header(name) => (Source::Header(name), free),
            policy::Meter::Pointer(pointer) => (Source::Pointer(pointer), free),
            policy::Meter::Tokens(dialect) => {
                let path = [&self.base, request.path()].concat();
                match kind(request.method, &path, *dialect) {
                    _ if request.is_grpc || request.is_upgrade => (Source::Nowhere, None),
                    Kind::Metered(format) => (Source::Prompt(format, path), None),
                    Kind::Free => (Source::Nowhere, free),
                    Kind::Unmetered => (Source::Nowhere, None),
                }
            }
        };
        let (asking, bill) = (Asking::No, None);
        Some(Box::new(Metered { meters: self, policy, source, estimate, asking, bill }))
    }
}

impl Metered<'_> {
    /// How far to read a request that must be quoted whole, as a limit covers it.
    pub fn read_whole(&self, request: &Request<'_>) -> Option<ReadAhead> {
        let wait = self.policy.timeouts().idle(Duration::ZERO);
        // Half of a request would reserve the most that any could cost.
        let longest_silence = self.policy.timeouts().idle(LONG_TIMEOUT);
        let (wait, until) = match request.timeout {
            Some(own) => (own.min(wait), Until::Waited),
            None => (wait, Until::Whole { longest_silence }),
        };
        let is_needed = matches!(self.source, Source::Prompt(..))
            && self.policy.metering.is_capped()
            && !self.policy.observes();
        is_needed.then_some(ReadAhead { wait, until, bytes: MAX_PROMPT })
    }

    /// Reads the request, and asks for usage if its stream would have none.
    pub fn quote<T: Transport>(
        &mut self,
        subject: &mut Subject,
        upload: &mut Upload<T::RequestBody>,
        transport: &mut T,
    ) {
        let Source::Prompt(format, path) = &self.source else { return };
        let (body, no_headers) = (upload.start(), HeaderMap::new());
        let headers = transport.headers().unwrap_or(&no_headers);
        let content = decode(headers, &body, MAX_PROMPT);
        let is_whole = upload.length() == Some(body.len() as u64) && content.is_some();
        let content = content.unwrap_or_default();
        let length = match upload.length() {
            _ if is_whole => Some(content.len() as u64),
            sent => sent.filter(|_| !headers.contains_key(CONTENT_ENCODING)),
        };
        let quote = self.meters.meter.quote(*format, path, &content, length, SystemTime::now());
        // Another API may only share a path, such as `/messages`, with an LLM's.
        let is_guess = self.policy.metering.meter == policy::Meter::Tokens(None)
            && !self.policy.profile.is_llm;
        if is_guess && is_whole && !quote.is_for_model() {
            self.source = Source::Nowhere;
            return;
        }

        let ignored = self.policy.loops.as_ref().map(|loops| &loops.ignore_tools);
        let is_watched = |tool: &String| ignored.is_some_and(|ignored| !ignored.contains(tool));
        let cycle = quote.cycle.as_ref().filter(|cycle| cycle.tools.iter().any(is_watched));
        let (tools, repeats) = cycle.map_or((&[][..], 0), |it| (&it.tools, it.repeats));
        subject.note_prompt(&quote.model, tools, repeats);
        self.estimate = Some(Estimate {
            most: quote.most,
            least: quote.least,
            tokens: quote.expected_tokens,
            if_lost: quote.if_lost,
            cycle: cycle.map(|cycle| ToolCycle {
                conversation: Fingerprint(cycle.key),
                // A sum, so that it is the same wherever in the cycle a request ends.
                tools: cycle
                    .tools
                    .iter()
                    .map(|it| xxh3_64(it.as_bytes()))
                    .fold(0, u64::wrapping_add),
                steps: cycle.steps,
                repeats: cycle.repeats,
            }),
        });

        if is_whole
            && self.policy.metering.is_capped()
            && !self.policy.observes()
            && let Some(asking) = quote.ask_for_usage(&content)
            && self.meters.usage_option.can_ask(headers)
        {
            transport.set_body_length(asking.len());
            upload.replace(asking.into());
            self.asking = Asking::Yes(body);
        }
        self.source = Source::Usage(Arc::new(quote));
    }

    /// `None` if the guard has not changed it.
    pub fn body_as_it_came(&self) -> Option<Bytes> {
        match &self.asking {
            Asking::Yes(body) | Asking::Rejected(body) => Some(body.clone()),
            Asking::No | Asking::NoLonger => None,
        }
    }

    /// Whether a response must be read now. An error is settled as it is reported, so its bill
    /// cannot come later.
    pub fn reads_body(&self, status: StatusCode) -> bool {
        matches!(self.source, Source::Pointer(_)) && !status.is_success()
    }

    /// Takes the bill from a response, or has it read from the body as that passes.
    pub fn watch<S: ByteStream, X>(&mut self, reply: &mut Reply<S, X>, answer: &mut Answer) {
        let (headers, is_served) = (&reply.head.headers, reply.head.status.is_success());
        let mut in_head = None;
        let gauge: Option<Box<dyn Gauge>> = match &self.source {
            Source::Header(name) => {
                let units = headers.get(*name).and_then(|it| parse_units(it.to_str().ok()?));
                in_head = units.map(|units| Bill { units: Some(units), ..Bill::default() });
                None
            }
            Source::Pointer(pointer) if is_served || reply.is_whole() => {
                Some(Box::new(PointerReader::new(pointer)))
            }
            Source::Usage(quote) if is_served => {
                let (meter, quote, reader) =
                    (Arc::clone(&self.meters.meter), Arc::clone(quote), quote.reader(headers));
                Some(Box::new(TokenGauge { meter, quote, reader }))
            }
            _ => None,
        };
        let has_gauge = gauge.is_some();
        let strips_usage = self.follow_up_on_asking(reply) && answer.is_stream;
        if has_gauge || answer.is_stream {
            reply.watch(Reading { events: answer.is_stream, gauge, strips_usage });
        }
        let is_success = answer.meaning == Meaning::Success;
        // An error that came with a 200 has no usage, and is charged no estimate.
        self.bill = in_head.or(reply.take_bill()).filter(|bill| is_success || !bill.is_estimate);
        answer.is_billed_later = has_gauge && is_success && !reply.is_whole();
    }

    /// Learns whether the server takes the option. Returns whether this response has the usage.
    fn follow_up_on_asking<S: ByteStream, X>(&mut self, reply: &Reply<S, X>) -> bool {
        let (option, status) = (&self.meters.usage_option, reply.head.status);
        match &self.asking {
            Asking::Yes(_) if status.is_success() => {
                option.on_accepted();
                return true;
            }
            // Not every server names the field that it turns down.
            Asking::Yes(body) if may_reject(status) => self.asking = Asking::Rejected(body.clone()),
            Asking::NoLonger if status.is_success() => option.on_rejected(),
            _ => {}
        }
        false
    }

    /// Puts the request back as it came, if the guard's option has been turned down. Returns
    /// whether it is now to be sent again.
    pub fn stop_asking<T: Transport>(
        &mut self,
        upload: &mut Upload<T::RequestBody>,
        transport: &mut T,
    ) -> bool {
        let Asking::Rejected(body) = &self.asking else { return false };
        transport.set_body_length(body.len());
        upload.replace(body.clone());
        self.asking = Asking::NoLonger;
        true
    }
}
