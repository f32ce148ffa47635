//! The store that a fleet shares: Redis or Valkey, with one script call for each exchange.

mod dial;
mod link;
mod router;
mod script;
mod survey;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use dial::Dialer;
use herdguard_config::location::Host;
use herdguard_config::location::RedisLocation;
use herdguard_core::exchange::{Ask, Reply};
use link::Line;
use redis::{RedisError, RedisResult, cmd};
use router::Router;
use tokio::time::timeout;

use super::StoreError::{self, Refused, Unavailable};
use super::{Clock, Exchange, Store, overtaken};

const PATIENCE: Duration = Duration::from_millis(200);

/// How long `open` waits to learn whether the store is to be refused.
const FIRST_CONTACT: Duration = Duration::from_secs(1);

/// For a caller that does not give up by itself.
const EXCHANGE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct RedisStore {
    router: Arc<Router>,
    instance: String,
    clock: Option<Clock>,
}

impl RedisStore {
    /// Its connections live on the runtime that calls this.
    pub async fn open(location: &RedisLocation, instance: &str) -> Result<Self, StoreError> {
        let router = Arc::new(Router::start(Dialer::new(location)?));
        match router.refusal(FIRST_CONTACT).await {
            Some(refusal) => Err(refusal),
            None => Ok(Self { router, instance: instance.to_owned(), clock: None }),
        }
    }

    /// Another instance, on the same connections.
    pub fn handle(&self, instance: &str) -> Self {
        Self { instance: instance.to_owned(), ..self.clone() }
    }

    /// Replaces Redis's clock, so that tests can run the script in virtual time.
    pub fn with_clock(self, clock: Clock) -> Self {
        Self { clock: Some(clock), ..self }
    }

    async fn send(&self, upstream: &str, ask: &Ask) -> Result<Reply, StoreError> {
        let tag = script::tag(upstream);
        let mut doubt = Doubt { router: Some(&self.router), line: None };
        let link = self.router.link(&tag)?;
        let line = link.line()?;
        doubt.line = Some(Arc::clone(&line));

        let keys = script::keys(&tag, ask);
        let arguments = wire::arguments(&self.instance, ask, self.clock.as_ref().map(|now| now()));
        let answer = timeout(EXCHANGE_LIMIT, run(&line, &keys, &arguments))
            .await
            .map_err(|_| dial::silent(&link.host))?
            .map_err(|error| explain(&error, &line, &link.host, upstream))?;
        doubt.router = None;

        if answer.0.is_empty() {
            return Err(overtaken());
        }
        wire::reply(&self.instance, ask, answer).ok_or_else(|| {
            Unavailable(format!("Redis at {} gave a reply that cannot be read", link.host))
        })
    }
}

async fn run(line: &Line, keys: &[String], arguments: &[String]) -> RedisResult<wire::Answer> {
    let mut commands = line.commands.clone();
    let mut call = async |verb, script: &str| {
        cmd(verb)
            .arg(script)
            .arg(keys.len())
            .arg(keys)
            .arg(arguments)
            .query_async(&mut commands)
            .await
    };
    match call("EVALSHA", &script::HASH).await {
        Err(error) if error.code() == Some("NOSCRIPT") => call("EVAL", &script::SOURCE).await,
        answer => answer,
    }
}

fn explain(error: &RedisError, line: &Line, host: &Host, upstream: &str) -> StoreError {
    if let Some(why) = script::refusal(error) {
        return Refused(format!("cannot use Redis at {host} for {upstream}: {why}"));
    }
    // Before Redis 7, an error inside a script has its code in the text.
    let demoted = matches!(error.code(), Some("READONLY" | "MASTERDOWN"))
        || error.detail().is_some_and(|detail| detail.contains("READONLY"));
    // A new connection looks the name up again, and it may now lead to the new primary.
    if demoted || error.is_io_error() || error.is_unrecoverable_error() {
        line.broken.notify_one();
    }
    dial::failure(host, error)
}

/// Has the connection checked unless the exchange is answered. A frozen server shows only as a
/// caller that gives up.
struct Doubt<'a> {
    router: Option<&'a Router>,
    line: Option<Arc<Line>>,
}

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        if let Some(router) = self.router {
            router.report_trouble();
            self.line.iter().for_each(|line| line.doubted.notify_one());
        }
    }
}

impl Store for RedisStore {
    fn exchange<'a>(&'a self, upstream: &'a str, ask: &'a Ask) -> Exchange<'a> {
        Box::pin(self.send(upstream, ask))
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }
}
