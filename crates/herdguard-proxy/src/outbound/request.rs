//! A caller's request in the form that an upstream's connection takes.

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Uri, request};
use hyper::body::Body;

use super::{Endpoint, Outgoing};
use crate::message::headers::{self, HeaderFlags};
use crate::message::packed::PackedHeaders;
use crate::message::{AddedHeaders, ContinueGate};

/// Makes the request of each attempt.
pub struct RequestHead<'a> {
    /// The method, the version and the extensions. Its headers have been taken out.
    head: &'a request::Parts,
    pub(super) flags: HeaderFlags,
    /// The upstream's path and query.
    target: &'a Uri,
    /// The caller's own map, which the first attempt takes.
    headers: Option<HeaderMap>,
    /// What the first attempt sent. hyper does not give the map back.
    sent: PackedHeaders,
    /// Holds the body back until the upstream asks for it.
    gate: Option<ContinueGate>,
    pub(super) added: Option<&'a AddedHeaders>,
    /// Known once there has been an attempt.
    pub callers_host: Option<HeaderValue>,
}

impl<'a> RequestHead<'a> {
    pub fn new(
        head: &'a request::Parts,
        headers: HeaderMap,
        flags: HeaderFlags,
        target: &'a Uri,
        gate: Option<ContinueGate>,
    ) -> Self {
        Self {
            head,
            flags,
            target,
            headers: Some(headers),
            sent: PackedHeaders::default(),
            gate,
            added: None,
            callers_host: None,
        }
    }

    pub fn with(self, added: Option<&'a AddedHeaders>) -> Self {
        Self { added, ..self }
    }

    pub fn request(&mut self, to: &Endpoint, body: Outgoing, is_http2: bool) -> Request<Outgoing> {
        let mut headers = match self.headers.take() {
            Some(mut first) => {
                let length = body.size_hint().exact();
                let upstream = (&to.host, &*to.kept_headers);
                self.callers_host =
                    headers::for_upstream(&mut first, self.head, self.flags, upstream, length);
                // Set again, or a caller could have one left out by naming it in `Connection`.
                if let Some(added) = self.added {
                    added.set_on(&mut first);
                }
                if to.may_loop(self.flags) {
                    to.loop_mark.add_to(&mut first);
                }
                self.sent = PackedHeaders::of(&first);
                first
            }
            None => self.sent.unpack(),
        };
        if is_http2 {
            let is_barred =
                |name: &HeaderName| [HOST, CONNECTION, TRANSFER_ENCODING].contains(name);
            headers::remove_in_order(&mut headers, is_barred);
            if self.flags.takes_trailers {
                headers.insert(TE, HeaderValue::from_static("trailers"));
            }
        }
        let mut request = Request::new(body);
        *request.method_mut() = self.head.method.clone();
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = headers;
        // These carry the letter case of the header names, which a retry needs too.
        *request.extensions_mut() = self.head.extensions.clone();
        to.address(&mut request, is_http2);
        match &self.gate {
            // hyper shows no interim response of HTTP/2.
            Some(gate) if is_http2 => gate.open(),
            Some(gate) => gate.open_on_continue(&mut request),
            None => {}
        }
        request
    }

    /// The caller's, until the first attempt.
    pub fn headers(&self) -> Option<&HeaderMap> {
        self.headers.as_ref()
    }

    pub fn ask_for_body(&self) {
        if let Some(gate) = &self.gate {
            gate.open();
        }
    }

    pub fn set_body_length(&mut self, length: usize) {
        let set = |headers: &mut HeaderMap| {
            if let Some(value) = headers.get_mut(CONTENT_LENGTH) {
                *value = length.into();
            }
        };
        if let Some(unsent) = &mut self.headers {
            return set(unsent);
        }
        let mut sent = self.sent.unpack();
        set(&mut sent);
        self.sent = PackedHeaders::of(&sent);
    }

    pub fn on_response(&self, status: StatusCode) {
        if let Some(gate) = &self.gate {
            gate.on_response(status);
        }
    }
}
