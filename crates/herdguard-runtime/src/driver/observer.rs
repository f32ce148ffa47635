//! The one stream from which everything that reports on the guard reads.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use herdguard_core::detect::Names;
use herdguard_core::policy::{LabelKind, UpstreamPolicy};
use herdguard_core::redact::{lane_name, with_operation};
use herdguard_core::{
    Event, LaneNames, LaneSet, REPEATS_TO_REPORT, RouteId, endpoint_label, label,
};
use http::uri::PathAndQuery;
use http::{HeaderValue, Method, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use smallvec::SmallVec;
use tracing::{Level, enabled};

use super::{Identity, Name};

const MAX_KEY: usize = 1024;
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b':');

/// Receives every decision. It runs on the call's own task, so it must not block.
pub trait Observer: Send + Sync {
    /// The events of one transition come together, so that one lock can serve them all.
    fn observe(&self, events: &[Event], context: &Context<'_>);

    /// No policy decides these, so they are not events.
    fn on_cached(&self, _: &CachedAnswer, _: &Context<'_>) {}
}

/// An answer that a call was given from the cache.
#[derive(Debug, Clone, Copy)]
pub struct CachedAnswer {
    pub route: RouteId,
    pub status: u16,
    /// For a kept answer, what it stands in for, and its age. `None` for that of a joined call.
    pub stale: Option<(&'static str, Duration)>,
}

/// For a guard that nothing reports on.
impl Observer for () {
    fn observe(&self, _: &[Event], _: &Context<'_>) {}
}

/// What an event's ids stand for.
pub struct Context<'a> {
    pub upstream: &'a str,
    pub policy: &'a UpstreamPolicy,
    /// The request whose call set the event off.
    pub subject: Option<&'a Subject>,
    /// For `StoreDown`, the cause.
    pub detail: Option<&'a str>,
}

/// Enough of a request to name it later. Most calls never are, so the name is made on demand.
#[derive(Clone)]
pub struct Subject {
    method: Method,
    target: Target,
    traceparent: Option<HeaderValue>,
    identity: Option<Arc<Identity>>,
    /// Boxed, since a plain call has none.
    lane: Option<Box<Lane>>,
    /// Tells like calls apart in the debug log. It is 0 while that is off.
    pub(super) number: u64,
    attachment: Attachment,
}

/// A copy of a subject is for another call, so it starts with none.
#[derive(Default)]
struct Attachment(OnceLock<Box<dyn Any + Send + Sync>>);

impl Clone for Attachment {
    fn clone(&self) -> Self {
        Self::default()
    }
}

#[derive(Clone)]
enum Target {
    /// With how many bytes at its start only chose the upstream.
    Url(Option<PathAndQuery>, usize),
    Key(SmallVec<[u8; 32]>),
}

/// The names of a call's lane that its path does not show.
#[derive(Clone, Default)]
struct Lane {
    host: Option<String>,
    operation: Option<String>,
    model: Option<String>,
    /// The tools that its agent keeps calling.
    tools: Option<String>,
    repeats: u32,
    /// The upstream that the caller chose, if the call is at a fallback.
    fallback_for: Option<Arc<str>>,
}

fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    if enabled!(Level::DEBUG) { NEXT.fetch_add(1, Ordering::Relaxed) } else { 0 }
}

impl Subject {
    /// The first `prefix` bytes of the path only chose the upstream.
    pub fn new(method: Method, uri: &Uri, prefix: usize) -> Self {
        Self {
            method,
            target: Target::Url(uri.path_and_query().cloned(), prefix),
            traceparent: None,
            identity: None,
            lane: None,
            number: next_number(),
            attachment: Attachment::default(),
        }
    }

    /// An operation that is not a request, by the key that its caller gave it.
    pub fn keyed(method: Method, key: &str) -> Self {
        let key = SmallVec::from_slice(&key.as_bytes()[..key.len().min(MAX_KEY)]);
        Self {
            method,
            target: Target::Key(key),
            traceparent: None,
            identity: None,
            lane: None,
            number: next_number(),
            attachment: Attachment::default(),
        }
    }

    /// What an observer keeps from one event of this call to the next. It is made on first use, and
    /// freed with the call. There is room for one type, and any other gets `None`.
    pub fn attachment<T: Any + Default + Send + Sync>(&self) -> Option<&T> {
        self.attachment.0.get_or_init(|| Box::new(T::default())).downcast_ref()
    }

    pub fn traced(self, traceparent: Option<HeaderValue>) -> Self {
        Self { traceparent, ..self }
    }

    pub fn sent_by(self, identity: Option<Arc<Identity>>) -> Self {
        Self { identity, ..self }
    }

    pub fn identity(&self) -> Option<&Arc<Identity>> {
        self.identity.as_ref()
    }

    /// The request's host, if it is not the upstream's own.
    pub fn host(&self) -> Option<&str> {
        self.lane.as_ref()?.host.as_deref()
    }

    /// The name behind one of its labels. A credential has none.
    pub fn name(&self, kind: LabelKind) -> Option<&str> {
        match kind {
            LabelKind::Host => self.host(),
            kind => self.identity()?.name(kind).map(Name::as_str),
        }
    }

    /// Whose allowance the call is under, in the entry of `each` of this kind.
    pub fn allowance(&self, kind: LabelKind) -> Option<&str> {
        if kind == LabelKind::Caller && !self.identity()?.is_listed {
            return Some("all that `callers` does not list, which share one allowance");
        }
        self.name(kind)
    }

    /// `host` is the request's, if it is not the upstream's own.
    pub fn in_lane(mut self, host: Option<&str>, names: LaneNames<'_>) -> Self {
        if host.is_some() || names != LaneNames::default() {
            self.lane = Some(Box::new(Lane {
                host: host.map(str::to_owned),
                operation: names.operation.map(lane_name),
                model: names.model.map(lane_name),
                ..Lane::default()
            }));
        }
        self
    }

    /// Adds what a meter has found in the whole of the request.
    pub fn note_prompt(&mut self, model: &str, tools: &[String], repeats: u32) {
        let lane = self.lane.get_or_insert_default();
        if lane.model.is_none() && !model.is_empty() {
            lane.model = Some(lane_name(model.as_bytes()));
        }
        if !tools.is_empty() {
            let names: Vec<_> = tools.iter().map(|name| lane_name(name.as_bytes())).collect();
            lane.tools = Some(names.join(", "));
            lane.repeats = repeats;
        }
    }

    pub fn note_fallback_for(&mut self, upstream: Arc<str>) {
        self.lane.get_or_insert_default().fallback_for = Some(upstream);
    }

    pub fn fallback_for(&self) -> Option<&str> {
        self.lane.as_ref()?.fallback_for.as_deref()
    }

    /// The method and the path with its ids folded, such as `POST /v1/orders/{id}`, and then an
    /// RPC's operation in brackets. It holds no secret.
    pub fn endpoint(&self) -> String {
        let Target::Url(url, prefix) = &self.target else { return self.method.to_string() };
        let path = url.as_ref().and_then(|url| url.path().get(*prefix..)).unwrap_or_default();
        let host = self.host().unwrap_or_default();
        endpoint_label(&self.method, &[host, path].concat(), self.operation())
    }

    /// The model that the request names, short and printable.
    pub fn model(&self) -> Option<&str> {
        self.lane.as_ref()?.model.as_deref()
    }

    /// The tools of the cycle that the request ends with.
    pub fn tools(&self) -> Option<&str> {
        self.lane.as_ref()?.tools.as_deref()
    }

    /// Whether that cycle has been repeated often enough for `agent-loop`.
    pub fn is_in_agent_loop(&self) -> bool {
        self.lane.as_ref().is_some_and(|lane| lane.repeats >= REPEATS_TO_REPORT)
    }

    fn operation(&self) -> Option<&str> {
        self.lane.as_ref()?.operation.as_deref()
    }

    /// The caller's W3C trace context, as it was sent.
    pub fn traceparent(&self) -> Option<&str> {
        self.traceparent.as_ref()?.to_str().ok()
    }

    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The method, path and query, without secrets.
    pub fn label(&self) -> String {
        match &self.target {
            Target::Url(None, _) => label(&self.method, "", ""),
            Target::Url(Some(url), prefix) => {
                let path = url.path().get(*prefix..).unwrap_or_default();
                label(&self.method, path, url.query().unwrap_or_default())
            }
            Target::Key(key) => label(&self.method, &percent_encode(key, ESCAPED).to_string(), ""),
        }
    }
}

impl Context<'_> {
    /// `courier`, or `courier/reserve` for an event on a route. One of many hosts follows in
    /// brackets.
    pub fn place(&self, event: &Event) -> String {
        let place = match self.policy.route(event.route) {
            Some(route) => format!("{}/{}", self.upstream, route.name),
            None => self.upstream.to_owned(),
        };
        match self.name(LabelKind::Host).filter(|_| !event.host.is_none()) {
            Some(host) => format!("{place} ({host})"),
            None => place,
        }
    }

    /// The request's label, with its operation if it is an RPC.
    pub fn request(&self) -> String {
        match self.subject {
            Some(subject) => with_operation(subject.label(), subject.operation()),
            None => "a request".to_owned(),
        }
    }
}

impl Names for Context<'_> {
    fn request(&self) -> String {
        Context::request(self)
    }

    fn caller(&self) -> Option<String> {
        self.subject?.identity()?.describe()
    }

    fn name(&self, kind: LabelKind) -> Option<&str> {
        self.subject?.allowance(kind)
    }

    fn model(&self) -> Option<&str> {
        self.subject?.model()
    }

    fn tools(&self) -> Option<&str> {
        self.subject?.tools()
    }

    /// Such as `POST /v1/messages, model m, one account`. `None` stands for all calls.
    fn lanes(&self, lanes: LaneSet) -> Option<String> {
        let subject = self.subject?;
        let endpoint = lanes.endpoint.map(|_| subject.endpoint());
        let model = lanes.model.and(subject.model()).map(|model| format!("model {model}"));
        let has_account = lanes.account.is_some_and(|account| account != 0);
        let account = has_account.then(|| "one account".to_owned());
        endpoint.as_ref().or(model.as_ref()).or(account.as_ref())?;
        let endpoint = endpoint.or_else(|| Some("any endpoint".to_owned()));
        Some([endpoint, model, account].into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_names_its_lane() {
        let uri = Uri::from_static("/shop/v1/orders/5512?key=secret");
        let plain = Subject::new(Method::POST, &uri, "/shop".len());
        assert_eq!((plain.endpoint().as_str(), plain.model()), ("POST /v1/orders/{id}", None));

        let names = LaneNames { operation: Some(b"Cancel"), model: Some(b"gpt-4o") };
        let named = plain.in_lane(Some("eu1.example"), names);
        assert_eq!(named.endpoint(), "POST eu1.example/v1/orders/{id} (Cancel)");
        assert_eq!(named.model(), Some("gpt-4o"));
    }

    #[test]
    fn a_keyed_operations_lane_does_not_show_its_key() {
        assert_eq!(Subject::keyed(Method::GET, "orders/7").endpoint(), "GET");
    }
}
