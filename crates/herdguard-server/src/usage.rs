//! Learning the provider's own count, so that calls which bypass the guard count too.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use herdguard_config::UsageEndpoint;
use herdguard_config::units::format_duration;
use herdguard_core::policy::Per;
use herdguard_core::{Jitter, LimitId, RouteId};
use herdguard_proxy::{Endpoint, UsageSource};
use herdguard_runtime::driver::random_seed;
use herdguard_runtime::pipeline::decode;
use http::header::{ACCEPT, ACCEPT_ENCODING};
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::Value;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};
use url::Position;

use crate::shared::Shared;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY: usize = 1 << 20;
const FIRST_WITHIN: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_secs(5);

/// How soon an instance looks again when it is paused, or the turn is another's.
const LOOK_AGAIN: Duration = Duration::from_secs(60);

/// A task for each usage endpoint.
#[derive(Default)]
pub struct Pollers(HashMap<(String, &'static str), (UsageEndpoint, AbortHandle)>);

impl Pollers {
    /// One whose endpoint is unchanged keeps its schedule, so reloads do not pester the provider.
    pub fn follow(&mut self, shared: &Arc<Shared>) {
        let mut old = Self(std::mem::take(&mut self.0));
        for (name, target) in shared.settings.load().targets() {
            for UsageSource { per, config: asked, .. } in &target.usage {
                let key = (name.to_owned(), per.name());
                let unchanged = old.0.get(&key).is_some_and(|(before, _)| before == asked);
                let kept = if unchanged { old.0.remove(&key) } else { None };
                let poller = kept.unwrap_or_else(|| {
                    let task = poll(Arc::clone(shared), name.to_owned(), *per, asked.every);
                    (asked.clone(), spawn_local(task).abort_handle())
                });
                self.0.insert(key, poller);
            }
        }
    }
}

impl Drop for Pollers {
    fn drop(&mut self) {
        self.0.values().for_each(|(_, task)| task.abort());
    }
}

async fn poll(shared: Arc<Shared>, name: String, per: Per, every: Duration) {
    let mut jitter = Jitter::new(random_seed().unwrap_or_default());
    // No interval is shorter than the claim, so an instance never finds its own still standing.
    let hold = every - every / 10;
    let (mut delay, mut failures) = (jitter.up_to(FIRST_WITHIN), 0);
    let mut held_until = Instant::now();
    loop {
        sleep(delay).await;
        let mut about = |span: Duration| span - span / 10 + jitter.up_to(span / 5);
        let settings = shared.settings.load_full();
        let Some(target) = settings.target(&name) else { return };
        let Some(source) = target.usage.iter().find(|source| source.per == per) else { return };
        let UsageSource { config: asked, endpoint, limit, .. } = source;

        delay = about(every.min(LOOK_AGAIN));
        if target.guard().status().state.paused {
            continue;
        }
        if held_until <= Instant::now() {
            if !target.guard().claim(&format!("usage-{}", per.name()), hold).await {
                continue;
            }
            held_until = Instant::now() + hold;
        }
        let asked_at = Instant::now();
        match fetch(asked, endpoint).await {
            Ok(count) => {
                let quota = LimitId::quota(RouteId::NONE, per);
                target.guard().observe_usage(quota, asked.figure.used(count, *limit), asked_at);
                if std::mem::take(&mut failures) > 0 {
                    info!("{name}: the provider's usage can be read again");
                }
                delay = about(every);
            }
            Err(why) => {
                let span = retry_delay(failures, every);
                (delay, failures) = (about(span), failures.saturating_add(1));
                let (url, span) = (asked.display_url(), format_duration(span));
                warn!(
                    "{name}: cannot read the usage at {url}: {why}; trying again in about {span}"
                );
            }
        }
    }
}

fn retry_delay(earlier_failures: u32, every: Duration) -> Duration {
    FIRST_RETRY.saturating_mul(2u32.saturating_pow(earlier_failures)).min(every / 2)
}

/// An error holds nothing of the request or of the reply's body.
async fn fetch(asked: &UsageEndpoint, endpoint: &Endpoint) -> Result<u64, String> {
    let mut request = Request::get(&asked.url[Position::BeforePath..])
        .header(ACCEPT, "application/json")
        .header(ACCEPT_ENCODING, "gzip")
        .body(Bytes::new())
        .map_err(|_| "the URL cannot be requested")?;
    request.headers_mut().extend(asked.headers.clone());

    let deadline = Instant::now() + TIMEOUT;
    let response = endpoint.fetch(request, deadline).await.map_err(|failure| failure.detail())?;
    let (head, body) = response.into_parts();
    if !head.status.is_success() {
        return Err(format!("it answered {}", head.status.as_u16()));
    }
    match timeout_at(deadline, Limited::new(body, MAX_REPLY).collect()).await {
        Ok(Ok(body)) => figure_in(&head.headers, &body.to_bytes(), asked),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err("the reply is over 1MiB".into()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("timed out after {TIMEOUT:?}")),
    }
}

fn figure_in(headers: &HeaderMap, body: &[u8], asked: &UsageEndpoint) -> Result<u64, String> {
    let body =
        decode(headers, body, MAX_REPLY).ok_or("the reply cannot be decompressed within 1MiB")?;
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    let json: Value = serde_json::from_slice(body).map_err(|_| "the reply is not JSON")?;
    let found = match json.pointer(&asked.pointer) {
        Some(Value::String(text)) => asked.figure.count(text),
        Some(Value::Number(number)) => asked.figure.count(&number.to_string()),
        Some(_) => None,
        None => return Err(format!("the reply has nothing at {}", asked.pointer)),
    };
    found.ok_or_else(|| format!("what the reply has at {} is not a count", asked.pointer))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::Compression;
    use flate2::read::GzEncoder;
    use herdguard_config::Figure;
    use http::HeaderValue;
    use http::header::CONTENT_ENCODING;

    use super::*;

    fn read(headers: &HeaderMap, body: &[u8]) -> Result<u64, String> {
        let asked = UsageEndpoint {
            url: "https://a.example/usage".parse().unwrap(),
            every: Duration::from_secs(1),
            figure: Figure::Used,
            pointer: "/n".into(),
            headers: HeaderMap::new(),
        };
        figure_in(headers, body, &asked)
    }

    #[test]
    fn a_figure_is_a_number_or_a_string_and_may_be_compressed() {
        for body in [r#"{"n": 42}"#, r#"{"n": " 42"}"#, r#"{"n": 42.0}"#, r#"{"n": 41.2}"#] {
            assert_eq!(read(&HeaderMap::new(), body.as_bytes()), Ok(42), "{body}");
        }
        let mut packed = Vec::new();
        GzEncoder::new(&br#"{"n": 7}"#[..], Compression::fast()).read_to_end(&mut packed).unwrap();
        let gzip = HeaderMap::from_iter([(CONTENT_ENCODING, HeaderValue::from_static("gzip"))]);
        assert_eq!(read(&gzip, &packed), Ok(7));
        assert_eq!(Figure::Remaining.count("41.8"), Some(41));
    }

    #[test]
    fn an_unreadable_reply_gives_no_figure_and_is_not_quoted() {
        let odd = ["-1", "null", "1e30", "[1]", r#""hunter2""#, r#""1.5k""#, "9999999999999"];
        let bodies = odd.map(|value| format!(r#"{{"n": {value}}}"#));
        for body in bodies.iter().map(String::as_str).chain(["hunter2", "{}", ""]) {
            assert!(!read(&HeaderMap::new(), body.as_bytes()).unwrap_err().contains("hunter2"));
        }
    }

    #[test]
    fn retries_slow_down_but_stay_sooner_than_the_interval() {
        let delays = [0, 1, 2, u32::MAX].map(|n| retry_delay(n, Duration::from_secs(3600)));
        assert_eq!(delays.map(|delay| delay.as_secs()), [5, 10, 20, 1800]);
    }
}
