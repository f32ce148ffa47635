//! The other end of the admin API, for the command line.

mod address;
mod error;
mod tls;
mod transport;

use bytes::Bytes;
use herdguard_config::Secret;
use http::header::{CONTENT_TYPE, HOST};
use http::{Method, Request, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use tokio_rustls::TlsConnector;
use url::Host;

use self::address::Address;
pub use self::error::ClientError;
pub use self::tls::ClientTls;
use super::wire::{
    Alerts, FiringAlert, PauseSet, Paused, Proxy, SetPause, SetUsed, SpendSet, Status, Suggestions,
    Top, UsedSet,
};

const STATUS: &str = "/api/status";

pub struct Client {
    address: Address,
    tls: Option<TlsConnector>,
    token: Option<Secret>,
}

impl Client {
    /// `address` is a port, a host and port, or a URL.
    pub fn new(address: &str, token: Option<Secret>, tls: &ClientTls) -> Result<Self, ClientError> {
        let is_tls = tls.own_file.is_some() || tls.ca_file.is_some();
        let address = Address::parse(address.trim(), is_tls).ok_or(ClientError::Address)?;
        let tls = address.is_tls.then(|| tls.connector()).transpose();
        Ok(Self { address, tls: tls.map_err(ClientError::Certificates)?, token })
    }

    pub fn token(&self) -> Option<&Secret> {
        self.token.as_ref()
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

    pub fn firing_alerts(&self) -> Result<Vec<FiringAlert>, ClientError> {
        Ok(self.parse::<Alerts>(&self.ask(Method::GET, "/api/alerts", Vec::new())?)?.firing)
    }

    pub fn suggestions(&self) -> Result<Suggestions, ClientError> {
        self.parse(&self.ask(Method::GET, "/api/suggest", Vec::new())?)
    }

    /// Also gives the URL at which the guard takes calls.
    pub fn as_proxy(&self) -> Result<(Proxy, String), ClientError> {
        let proxy: Proxy = self.parse(&self.ask(Method::GET, "/api/proxy", Vec::new())?)?;
        let (host, listen) = (&self.address.host, proxy.listen);
        // A certificate seldom names an address.
        let needs_name = proxy.tls && matches!(host, Host::Domain(_));
        let scheme = if proxy.tls { "https" } else { "http" };
        let url = match listen.ip().is_unspecified() || needs_name {
            true => format!("{scheme}://{host}:{}", listen.port()),
            false => format!("{scheme}://{listen}"),
        };
        Ok((proxy, url))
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
        serde_json::from_slice(body).map_err(|_| ClientError::Stranger(self.address.to_string()))
    }

    fn ask(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Bytes, ClientError> {
        let mut request =
            Request::builder().method(method).uri(path).header(HOST, self.address.to_string());
        if let Some(token) = &self.token {
            request = request.header("herdguard-token", token.expose());
        }
        let request = request.header(CONTENT_TYPE, "application/json").body(body.into());
        let request = request.map_err(|_| ClientError::TokenWrong(self.address.to_string()))?;

        match transport::send(&self.address, self.tls.as_ref(), request)? {
            (status, body) if status.is_success() => Ok(body),
            // This is how the admin API answers a path that it does not have.
            (StatusCode::NOT_FOUND, body) if body == "not found\n" && self.is_a_guard(path) => {
                Err(ClientError::TooOld(self.address.to_string()))
            }
            (status, body) => Err(self.refusal(status, &body)),
        }
    }

    fn is_a_guard(&self, unknown_path: &str) -> bool {
        unknown_path != STATUS && self.status().is_ok()
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> ClientError {
        let body: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        let (error, address) = (&body["error"], self.address.to_string());
        // The callers' port also speaks as herdguard, but knows of no upstream that was meant.
        let ours = error["type"] == "herdguard"
            && (error["code"] != "unknown-upstream" || error["upstream"].is_string());
        match error["message"].as_str().filter(|_| ours) {
            None => ClientError::Stranger(address),
            Some(_) if error["code"] == "needs-tls" => ClientError::NeedsTls(address),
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
