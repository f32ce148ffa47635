//! The store that a fleet shares: Redis or Valkey, with one script call for each sync.

pub mod client;
mod notice;
mod script;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use client::{Client, EvalError};
use herdguard_config::location::RedisLocation;
use herdguard_core::sync::{SyncReply, SyncRequest};

use super::StoreError::{self, Refused, Unavailable};
use super::{Clock, Store, SyncFuture, overtaken};

const TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct RedisStore {
    client: Arc<Client>,
    instance: String,
    clock: Option<Clock>,
}

impl RedisStore {
    /// Its connections live on the runtime that calls this.
    pub async fn open(location: &RedisLocation, instance: &str) -> Result<Self, StoreError> {
        let client = Arc::new(Client::open(location).await?);
        Ok(Self { client, instance: instance.to_owned(), clock: None })
    }

    /// Another instance, on the same connections.
    pub fn handle(&self, instance: &str) -> Self {
        Self { instance: instance.to_owned(), ..self.clone() }
    }

    /// Replaces Redis's clock, so that tests can run the script in virtual time.
    pub fn with_clock(self, clock: Clock) -> Self {
        Self { clock: Some(clock), ..self }
    }

    async fn send(&self, upstream: &str, request: &SyncRequest) -> Result<SyncReply, StoreError> {
        let keys = script::keys(&script::tag(upstream), request);
        let arguments =
            wire::arguments(&self.instance, request, self.clock.as_ref().map(|now| now()));
        let answer = self.client.eval(&script::SCRIPT, &keys, &arguments).await;
        let answer = answer.map_err(|error| explain(error, upstream))?;
        let unreadable = || Unavailable("Redis gave a reply that cannot be read".into());
        let answer: wire::Answer = redis::from_redis_value(answer).map_err(|_| unreadable())?;
        if answer.0.is_empty() {
            return Err(overtaken());
        }
        wire::reply(&self.instance, request, answer).ok_or_else(unreadable)
    }
}

fn explain(error: EvalError, upstream: &str) -> StoreError {
    match error {
        EvalError::Store(error) => error,
        EvalError::Script { host, error } => match script::refusal(&error) {
            Some(why) => Refused(format!("cannot use Redis at {host} for {upstream}: {why}")),
            None => Unavailable(format!("Redis at {host} failed: {error}")),
        },
    }
}

impl Store for RedisStore {
    fn sync<'a>(&'a self, upstream: &'a str, request: &'a SyncRequest) -> SyncFuture<'a> {
        Box::pin(self.send(upstream, request))
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn timeout(&self) -> Duration {
        TIMEOUT
    }
}
