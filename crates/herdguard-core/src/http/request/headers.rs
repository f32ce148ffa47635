//! What a request's headers say of it.

use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;

use super::authorization::{Authorization, read_signature_input, signs_url};
use super::caller::CallerFacts;
use super::{account_part, chain, split_at_byte};

/// What [`HttpRequest::describe`](super::HttpRequest::describe) needs from the headers. It borrows
/// nothing, so a caller can gather it during its own pass over the headers and then move them on.
#[derive(Debug, Clone, Default)]
pub struct HeaderFacts {
    pub(super) credentials: u64,
    /// Headers that name the account unless something surer does.
    pub(super) likely_credentials: u64,
    /// The cookies that look like a login's.
    pub(super) session: u64,
    /// Headers that tell one request from another but not one account, such as a page's token.
    pub(super) selectors: u64,
    /// The headers of no known kind.
    pub(super) others: u64,
    idempotency_key: Option<u64>,
    /// It has the key under the standard name, `Idempotency-Key`.
    pub(super) has_standard_key: bool,
    pub(super) has_precondition: bool,
    pub(super) has_nonce: bool,
    pub(super) has_signature: bool,
    signs_url: bool,
    pub(super) media: Option<Media>,
    pub(super) caller: CallerFacts,
    /// The first `Content-Type`, if it names a multipart boundary.
    multipart_type: Option<HeaderValue>,
    /// The header that names an RPC's operation.
    operation: Option<HeaderValue>,
}

/// What `Content-Type` says of a body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Media {
    /// JSON, or a type that clients give JSON by default.
    Text,
    Form,
    Xml,
    Other,
}

impl HeaderFacts {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut facts = Self::default();
        for (name, value) in headers {
            facts.note(name, value);
        }
        facts
    }

    /// Takes one header. Call it for each value of a repeated name, in the order that they came.
    pub fn note(&mut self, name: &HeaderName, value: &HeaderValue) {
        let bytes = value.as_bytes();
        match name.as_str() {
            "host" | "accept-encoding" | "connection" | "content-length" => {}
            "accept" => add(&mut self.others, chain(9, bytes)),
            "content-type" => self.note_content_type(value),
            "user-agent" => self.caller.note_user_agent(bytes),
            "cookie" => add(&mut self.session, session_in(bytes)),

            "authorization" => {
                self.signs_url |= signs_url(bytes);
                let account = self.take(Authorization::read(bytes));
                add(&mut self.credentials, account);
            }
            "x-authorization" | "authentication" | "x-auth" | "x-wsse" => {
                let account = self.take(Authorization::read(bytes));
                add(&mut self.likely_credentials, account);
            }
            "signature" => {
                self.has_signature = true;
                // A bare signature names nobody, but the older drafts' has a `keyId`.
                let signature = Some(Authorization::read(bytes)).filter(|it| it.is_signed);
                let account = signature.map_or(0, |signature| self.take(signature));
                add(&mut self.likely_credentials, account);
            }
            "signature-input" => {
                let account = self.take(read_signature_input(bytes));
                add(&mut self.likely_credentials, account);
            }
            "token" | "stripe-context" | "openai-project" | "x-goog-user-project" => {
                add(&mut self.credentials, account_part(bytes));
            }
            "client-id" | "x-client-id" | "x-app-id" | "key" | "appkey" | "accesskey"
            | "authkey" | "accesstoken" | "authtoken" => {
                add(&mut self.likely_credentials, account_part(bytes));
            }

            "x-amz-target" | "soapaction" | "x-tc-action" | "x-acs-action" => {
                self.note_operation(value);
            }
            "range" | "content-range" => add(&mut self.selectors, chain(4, bytes)),

            "idempotency-key" => {
                self.has_standard_key |= !bytes.is_empty();
                self.note_idempotency_key(bytes);
            }
            "paypal-request-id" | "repeatability-request-id" | "x-line-retry-key" => {
                self.note_idempotency_key(bytes);
            }
            "if"
            | "if-match"
            | "if-none-match"
            | "if-unmodified-since"
            | "upload-offset"
            | "x-amz-write-offset-bytes"
            | "x-oss-forbid-overwrite" => self.has_precondition = true,
            "dpop" => self.has_nonce = true,

            name if name.starts_with("herdguard-") => {}
            name => {
                if !self.caller.note(name, bytes) {
                    self.note_by_pattern(name, bytes);
                }
            }
        }
    }

    /// A hash of the idempotency key, under whichever name it came.
    pub fn idempotency_key(&self) -> Option<u64> {
        self.idempotency_key
    }

    /// Why the request's client cannot work with the guard as its base URL, if it cannot.
    pub fn base_url_problem(&self) -> Option<&'static str> {
        if self.signs_url {
            Some(
                "a request is signed, as boto3's are, and the API will reject a signature over the guard's address",
            )
        } else if self.caller.is_pygithub {
            Some("PyGithub raises an AssertionError when it follows a URL in a response's body")
        } else {
            None
        }
    }

    fn note_idempotency_key(&mut self, key: &[u8]) {
        if self.idempotency_key.is_none() && !key.is_empty() {
            self.idempotency_key = Some(chain(8, key));
        }
    }

    /// Notes how a request is signed, and returns its account.
    fn take(&mut self, authorization: Authorization) -> u64 {
        self.has_nonce |= authorization.has_nonce;
        self.has_signature |= authorization.is_signed;
        authorization.account
    }

    /// A provider's own header, which is known by how its name ends or begins.
    fn note_by_pattern(&mut self, name: &str, value: &[u8]) {
        const PRECONDITIONS: [&str; 4] =
            ["x-goog-if-", "x-amz-if-", "x-ms-if-", "x-ms-blob-condition-"];
        let mut secrets =
            ["key", "token", "secret"].iter().filter_map(|end| name.strip_suffix(end));
        if let Some(start) = secrets.next() {
            self.note_key(start, value);
        } else if name.ends_with("nonce") {
            // WordPress's is a CSRF token, and lasts for hours.
            self.has_nonce |= name != "x-wp-nonce";
        } else if name.ends_with("otp") {
            self.has_nonce = true;
        } else if name.ends_with("-signature") || name.ends_with("-sign") {
            self.has_signature = true;
        } else if name.ends_with("idempotency") || name.ends_with("idempotency-id") {
            self.note_idempotency_key(value);
        } else if PRECONDITIONS.iter().any(|start| name.starts_with(start)) {
            self.has_precondition = true;
        } else {
            self.note_by_subject(name, value);
        }
    }

    /// `Harvest-Account-Id` is about an account, and `X-Request-Id` about one request.
    fn note_by_subject(&mut self, name: &str, value: &[u8]) {
        match last_word(name.strip_suffix("id").unwrap_or(name)) {
            "account" | "tenant" | "organization" | "organisation" | "org" | "workspace" => {
                add(&mut self.credentials, account_part(value));
            }
            "username" | "login" | "user" => add(&mut self.likely_credentials, account_part(value)),
            "request" | "correlation" | "invocation" | "trace" | "traceparent" | "tracestate"
            | "baggage" | "span" | "parentspan" | "parent" | "b3" | "context" | "tags"
            | "telemetry" | "date" | "time" | "timestamp" | "attempt" | "retry" => {}
            _ => add(&mut self.others, chain(9, value)),
        }
    }

    /// A header that ends in `key`, `token` or `secret`. `start` is the rest of its name.
    fn note_key(&mut self, start: &str, value: &[u8]) {
        // The word before the ending says what it is a key of: `x-next-page-token`.
        let word = last_word(start);
        let has = |part| start.len() > "x-api-".len() && start.contains(part);
        if has("idempoten") || matches!(start, "x-amz-client-" | "x-amzn-client-") {
            self.note_idempotency_key(value);
        } else if matches!(word, "captcha" | "recaptcha" | "turnstile" | "otp" | "totp" | "nonce") {
            self.has_nonce = true;
        } else if matches!(word, "websocket" | "trace" | "correlation" | "dedup" | "deduplication")
            || matches!(start, "x-request-" | "x-ms-session-")
            || start.contains("csrf")
            || start.contains("xsrf")
            || has("verification")
        {
            // New for each request, even one that is otherwise the same.
        } else if selects(word) {
            add(&mut self.selectors, account_part(value));
        } else if start.ends_with(['-', '_']) || start.ends_with("api") {
            let account = self.take(Authorization::read(value));
            add(&mut self.credentials, account);
        }
    }

    fn note_content_type(&mut self, value: &HeaderValue) {
        if self.media.is_some() {
            return;
        }
        let bytes = value.as_bytes();
        let (essence, parameters) = split_at_byte(bytes, b';').unwrap_or((bytes, b""));
        let essence = essence.trim_ascii_end();
        let is = |name: &[u8]| essence.eq_ignore_ascii_case(name);
        // AWS's types are `application/x-amz-json-1.0` and the like.
        let is_json = essence.ends_with(b"json") || essence.starts_with(b"application/x-amz-json");
        let is_text =
            || is(b"application/json") || is(b"application/json-rpc") || is(b"text/plain");
        self.media = Some(if is_json || is_text() {
            Media::Text
        } else if is(b"application/x-www-form-urlencoded") {
            Media::Form
        } else if essence.ends_with(b"xml") {
            Media::Xml
        } else {
            Media::Other
        });
        if boundary_in(value).is_some() {
            self.multipart_type = Some(value.clone());
        } else if is(b"application/soap+xml") && memmem::find(parameters, b"action=").is_some() {
            self.note_operation(value);
        }
    }

    fn note_operation(&mut self, value: &HeaderValue) {
        self.operation = Some(value.clone());
        add(&mut self.selectors, chain(5, value.as_bytes()));
    }

    pub(super) fn boundary(&self) -> Option<&str> {
        self.multipart_type.as_ref().and_then(boundary_in)
    }

    pub(super) fn operation(&self) -> Option<&[u8]> {
        let value = self.operation.as_ref()?.to_str().ok()?;
        // SOAP 1.2 has it as a parameter of `Content-Type`.
        let name = value.split_once("action=").map_or(value, |(_, action)| action);
        let name = name.split(';').next()?.trim().trim_matches('"');
        (!name.is_empty()).then_some(name.as_bytes())
    }
}

fn last_word(name: &str) -> &str {
    let is_gap = |byte: u8| matches!(byte, b'-' | b'_');
    let end = name.bytes().rposition(|byte| !is_gap(byte)).map_or(0, |last| last + 1);
    let start = name.bytes().take(end).rposition(is_gap).map_or(0, |gap| gap + 1);
    name.get(start..end).unwrap_or_default()
}

fn add(sum: &mut u64, hash: u64) {
    *sum = sum.wrapping_add(hash);
}

/// Whether a key or a token of this says what is asked for, and not who asks.
fn selects(word: &str) -> bool {
    const WORDS: [&str; 19] = [
        "page",
        "paging",
        "pagination",
        "next",
        "nextpage",
        "continuation",
        "cursor",
        "sync",
        "delta",
        "resume",
        "lock",
        "partition",
        "shard",
        "cache",
        "object",
        "upload",
        "encryption",
        "consistency",
        "surrogate",
    ];
    WORDS.contains(&word)
}

fn boundary_in(content_type: &HeaderValue) -> Option<&str> {
    // Most types have no parameter, and this test is cheaper than the search.
    if !content_type.as_bytes().contains(&b'=') {
        return None;
    }
    let (_, rest) = content_type.to_str().ok()?.split_once("boundary=")?;
    let boundary = rest.split(';').next()?.trim().trim_matches('"');
    (!boundary.is_empty()).then_some(boundary)
}

/// Only a login's cookies count, as those of load balancers and bot filters keep changing.
fn session_in(cookies: &[u8]) -> u64 {
    let is_session = |cookie: &&[u8]| {
        let name = split_at_byte(cookie, b'=').map_or(&b""[..], |(name, _)| name);
        let has = |word: &str| {
            name.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
        };
        ["sess", "sid", "auth", "token", "jwt", "login", "logged"].into_iter().any(has)
            && !["csrf", "xsrf", "waf", "verification"].into_iter().any(has)
    };
    let cookies = cookies.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
    cookies.filter(is_session).map(account_part).fold(0, u64::wrapping_add)
}
