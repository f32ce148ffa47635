//! The other end of the admin API, for the command line. It connects directly, so no proxy
//! variable can send a pause or the token elsewhere.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use bytes::Bytes;
use herdguard_config::{Secret, TlsConfig};
use herdguard_core::Fault;
use herdguard_proxy::{Clients, Endpoint};
use herdguard_runtime::pipeline::causes;
use http::header::CONTENT_TYPE;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use url::{Host, Url};

use super::wire::{PauseSet, Paused, Proxy, SetPause, SetUsed, SpendSet, Status, Top, UsedSet};

const STATUS: &str = "/api/status";
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER: usize = 64 << 20;

pub struct Client {
    /// `host:port`.
    address: String,
    token: Option<Secret>,
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the admin address must be like 127.0.0.1:7481, with the port that `serve` logged")]
    Address,
    #[error("no guard is running at {0} ({1}); start `herdguard serve`, or give --admin")]
    NotRunning(String, String),
    #[error("the guard at {0} did not answer: {1}")]
    NoAnswer(String, String),
    #[error("what answers at {0} is not the admin API of herdguard; check --admin")]
    Stranger(String),
    #[error("the guard at {0} is too old for this command; upgrade it with `serve --replace`")]
    TooOld(String),
    #[error("the guard at {0} needs its token; set HERDGUARD_TOKEN, or give --config")]
    TokenMissing(String),
    #[error("the guard at {0} has another token; set HERDGUARD_TOKEN, or give --config")]
    TokenWrong(String),
    #[error("{0}")]
    Refused(String),
}

impl Client {
    /// `address` is a port, a host and port, or an `http` URL.
    pub fn new(address: &str, token: Option<Secret>) -> Result<Self, ClientError> {
        Ok(Self { address: authority(address.trim()).ok_or(ClientError::Address)?, token })
    }

    /// Also gives the JSON as it came, since a newer guard may have more fields.
    pub fn status(&self) -> Result<(Status, Bytes), ClientError> {
        let body = self.ask(Method::GET, STATUS, Vec::new())?;
        Ok((self.parse(&body)?, body))
    }

    /// Also gives the JSON as it came.
    pub fn top(
        &self,
        upstream: Option<&str>,
        by: &str,
        limit: u8,
    ) -> Result<(Top, Bytes), ClientError> {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.append_pair("by", by).append_pair("limit", &limit.to_string());
        query.extend_pairs(upstream.map(|name| ("upstream", name)));
        let body = self.ask(Method::GET, &format!("/api/top?{}", query.finish()), Vec::new())?;
        Ok((self.parse(&body)?, body))
    }

    /// Also gives the URL for `HTTPS_PROXY`, in which the token is the password.
    pub fn as_proxy(&self) -> Result<(Proxy, String), ClientError> {
        let proxy: Proxy = self.parse(&self.ask(Method::GET, "/api/proxy", Vec::new())?)?;
        let address = match self.address.rsplit_once(':') {
            Some((host, _)) if proxy.listen.ip().is_unspecified() => {
                format!("{host}:{}", proxy.listen.port())
            }
            _ => proxy.listen.to_string(),
        };
        let login = self.token.as_ref().map(|token| {
            format!("herdguard:{}@", utf8_percent_encode(token.expose(), NON_ALPHANUMERIC))
        });
        Ok((proxy, format!("http://{}{address}", login.unwrap_or_default())))
    }

    pub fn set_paused(&self, name: &str, paused: bool) -> Result<Paused, ClientError> {
        let path = path(name, if paused { "pause" } else { "resume" });
        self.parse(&self.ask(Method::POST, &path, Vec::new())?)
    }

    pub fn set_pause(&self, request: &SetPause, paused: bool) -> Result<PauseSet, ClientError> {
        let path = if paused { "/api/pause" } else { "/api/resume" };
        let body = serde_json::to_vec(request).unwrap_or_default();
        self.parse(&self.ask(Method::POST, path, body)?)
    }

    pub fn set_used(&self, name: &str, change: &SetUsed) -> Result<UsedSet, ClientError> {
        let body = serde_json::to_vec(change).unwrap_or_default();
        self.parse(&self.ask(Method::POST, &path(name, "quota"), body)?)
    }

    pub fn set_spent(&self, name: &str, change: &SetUsed<String>) -> Result<SpendSet, ClientError> {
        let body = serde_json::to_vec(change).unwrap_or_default();
        self.parse(&self.ask(Method::POST, &path(name, "spend"), body)?)
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, ClientError> {
        serde_json::from_slice(body).map_err(|_| ClientError::Stranger(self.address.clone()))
    }

    fn ask(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Bytes, ClientError> {
        let mut request = Request::builder().method(method).uri(path);
        if let Some(token) = &self.token {
            request = request.header("herdguard-token", token.expose());
        }
        let request = request.header(CONTENT_TYPE, "application/json").body(body.into());
        let request = request.map_err(|_| ClientError::TokenWrong(self.address.clone()))?;

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| self.no_answer(error))?;
        let answer = runtime.block_on(self.fetch(request));
        // A name lookup that hangs must not hold the exit up.
        runtime.shutdown_background();
        match answer? {
            (status, body) if status.is_success() => Ok(body),
            // This is how the admin API answers a path that it does not have.
            (StatusCode::NOT_FOUND, body) if body == "not found\n" && self.is_a_guard(path) => {
                Err(ClientError::TooOld(self.address.clone()))
            }
            (status, body) => Err(self.refusal(status, &body)),
        }
    }

    fn is_a_guard(&self, unknown_path: &str) -> bool {
        unknown_path != STATUS && self.status().is_ok()
    }

    async fn fetch(&self, request: Request<Bytes>) -> Result<(StatusCode, Bytes), ClientError> {
        let url = format!("http://{}", self.address).parse().map_err(|_| ClientError::Address)?;
        let endpoint =
            Endpoint::with_tls(&url, &TlsConfig::default(), TIMEOUT, &mut Clients::new(None));
        let endpoint = endpoint.map_err(|_| ClientError::Address)?;
        let deadline = Instant::now() + TIMEOUT;
        let response = endpoint.fetch(request, deadline).await.map_err(|failure| {
            let cause = causes(&*failure.error).last().map(ToString::to_string).unwrap_or_default();
            match failure.fault {
                Fault::Connect => ClientError::NotRunning(self.address.clone(), cause),
                _ => self.no_answer(failure.error),
            }
        })?;
        let status = response.status();
        match timeout_at(deadline, Limited::new(response.into_body(), MAX_ANSWER).collect()).await {
            Ok(body) => Ok((status, body.map_err(|error| self.no_answer(error))?.to_bytes())),
            Err(_) => Err(self.no_answer(format!("timed out after {TIMEOUT:?}"))),
        }
    }

    fn no_answer(&self, why: impl ToString) -> ClientError {
        ClientError::NoAnswer(self.address.clone(), why.to_string())
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> ClientError {
        let body: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        let (error, address) = (&body["error"], self.address.clone());
        // The callers' port also speaks as herdguard, but knows of no upstream that was meant.
        let ours = error["type"] == "herdguard"
            && (error["code"] != "unknown-upstream" || error["upstream"].is_string());
        match error["message"].as_str().filter(|_| ours) {
            None => ClientError::Stranger(address),
            Some(message) if status != StatusCode::UNAUTHORIZED => {
                ClientError::Refused(message.into())
            }
            Some(_) if self.token.is_some() => ClientError::TokenWrong(address),
            Some(_) => ClientError::TokenMissing(address),
        }
    }
}

fn path(name: &str, action: &str) -> String {
    format!("/api/upstreams/{}/{action}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

/// A guard that listens on every address is reached on loopback.
fn authority(text: &str) -> Option<String> {
    let url = match text.parse::<u16>() {
        Ok(port) => format!("http://127.0.0.1:{port}"),
        Err(_) if text.contains("://") => text.to_owned(),
        Err(_) if text.contains(':') => format!("http://{text}"),
        Err(_) => return None,
    };
    let url = Url::parse(&url).ok().filter(|url| url.scheme() == "http" && url.path() == "/")?;
    let host = match url.host()? {
        Host::Ipv4(Ipv4Addr::UNSPECIFIED) => Host::Ipv4(Ipv4Addr::LOCALHOST),
        Host::Ipv6(Ipv6Addr::UNSPECIFIED) => Host::Ipv6(Ipv6Addr::LOCALHOST),
        host => host,
    };
    Some(format!("{host}:{}", url.port_or_known_default().filter(|&port| port != 0)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_port_a_host_and_port_or_a_url() {
        for text in ["7481", "127.0.0.1:7481", "0.0.0.0:7481", "http://127.0.0.1:7481/"] {
            assert_eq!(authority(text).as_deref(), Some("127.0.0.1:7481"));
        }
        assert_eq!(authority("[::]:1").as_deref(), Some("[::1]:1"));
        for text in ["", "guard", "127.0.0.1:0", "https://guard:1", "guard:1/x", "70000"] {
            assert_eq!(authority(text), None, "{text}");
        }
    }
}
