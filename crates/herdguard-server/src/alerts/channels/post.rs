//! Posting JSON.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use herdguard_config::{AlertsConfig, Hook, TlsConfig};
use herdguard_core::policy::CallPolicy;
use herdguard_core::{Answer, Fault, Outcome, classify};
use herdguard_proxy::{Clients, Endpoint};
use http::Request;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::response::Parts;
use http_body_util::{BodyExt, Limited};
use serde_json::Value;
use tokio::time::{Instant, timeout};
use url::Position;

use super::{Fate, Undelivered};

const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY: usize = 64 << 10;

/// A reply's body only explains its status, so it is not worth a long wait.
const BODY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Poster {
    hook: Hook,
    endpoint: Endpoint,
}

pub struct Reply {
    head: Parts,
    /// Empty if it could not be read.
    pub body: Bytes,
    /// The body, or `null` if that is not JSON.
    pub json: Value,
    /// A wait that the body asks for.
    pub wait: Option<Duration>,
}

impl Poster {
    pub fn new(hook: &Hook, config: &AlertsConfig) -> Result<Self, String> {
        let tls = TlsConfig { ca_file: config.ca_file.clone(), client: None };
        let mut clients = Clients::new(config.proxy.as_ref());
        let endpoint = Endpoint::with_tls(&hook.url, &tls, STALL_TIMEOUT, &mut clients)?;
        Ok(Self { hook: hook.clone(), endpoint })
    }

    pub async fn post(&self, body: impl ToString, deadline: Instant) -> Result<Reply, Undelivered> {
        let mut request = Request::post(&self.hook.url[Position::BeforePath..])
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_string().into())
            .map_err(|_| Undelivered::fault(Fault::Connect, "its URL cannot be requested"))?;
        request.headers_mut().extend(self.hook.headers.clone());

        let response = self.endpoint.fetch(request, deadline).await;
        let response =
            response.map_err(|failure| Undelivered::fault(failure.fault, failure.detail()));
        let (head, body) = response?.into_parts();
        let body = timeout(BODY_TIMEOUT, Limited::new(body, MAX_REPLY).collect()).await;
        let body = body.ok().and_then(Result::ok).map(|body| body.to_bytes()).unwrap_or_default();
        let json = serde_json::from_slice(&body).unwrap_or_default();
        Ok(Reply { head, body, json, wait: None })
    }
}

impl Reply {
    pub fn has_retry_after(&self) -> bool {
        self.head.headers.contains_key(RETRY_AFTER)
    }

    /// A word such as `channel_not_found`, as the whole body or as its `error`. Any longer text
    /// could be quoting the URL.
    pub fn error_code(&self) -> Option<&str> {
        let is_letter = |byte: u8| byte.is_ascii_lowercase() || byte == b'_';
        let text = self.json["error"].as_str().or_else(|| str::from_utf8(&self.body).ok());
        text.filter(|text| (1..50).contains(&text.len()) && text.bytes().all(is_letter))
    }

    /// `detail` is the service's own account of an error.
    pub fn verdict(&self, detail: Option<&str>) -> Result<(), Undelivered> {
        let status = self.head.status;
        let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
        if status.is_success() {
            if self.json["ok"] != false {
                return Ok(());
            }
            let why = format!("it answered {} with `\"ok\": false`{detail}", status.as_u16());
            return Err(Undelivered { outcome: Outcome::status(403), why, fate: Fate::Retry });
        }
        let policy = CallPolicy { classify: [].into(), ..CallPolicy::default() };
        let answer = classify(&policy, status.as_u16(), &self.head.headers, None, SystemTime::now);
        Err(Undelivered {
            outcome: Outcome::Answered(Answer { wait: answer.wait.max(self.wait), ..answer }),
            why: format!("it answered {}{detail}", status.as_u16()),
            // A wrong token or URL is not among these, as a reload can mend it.
            fate: Fate::hopeless_if(matches!(status.as_u16(), 400 | 413 | 422)),
        })
    }
}
