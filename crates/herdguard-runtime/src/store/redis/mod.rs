//! The store that a fleet shares: Redis or Valkey, with one script call for each sync.

pub mod client;
mod format_1;
mod script;
mod wire;

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use herdguard_config::location::RedisLocation;
use herdguard_core::sync::{FLEET_SPACE, SyncReply, SyncRequest};
use parking_lot::Mutex;
use redis::FromRedisValue;
use tokio::sync::mpsc;

use self::client::{Client, EvalError, Heard, Script};
use super::StoreError::{self, Refused, Unavailable};
use super::{BoxFuture, Clock, Store, StoreEvent, SyncFuture, overtaken};

const TIMEOUT: Duration = Duration::from_millis(200);

static SYNC: LazyLock<Script> = LazyLock::new(|| Script::new(&script::source()));
static FORMAT_1: LazyLock<Script> = LazyLock::new(|| Script::new(format_1::SOURCE));

#[derive(Clone)]
pub struct RedisStore {
    connection: Arc<Connection>,
    instance: String,
    clock: Option<Clock>,
}

struct Connection {
    client: Client,
    channel: String,
    pushed: tokio::sync::Mutex<mpsc::Receiver<Heard>>,
    /// The spaces whose format 1 has been carried over.
    migrated: Mutex<HashSet<String>>,
}

impl RedisStore {
    /// Its connections live on the runtime that calls this.
    pub async fn open(location: &RedisLocation, instance: &str) -> Result<Self, StoreError> {
        let client = Client::open(location).await?;
        // A channel is the same in every database.
        let channel = format!("herdguard:news:{}", location.db);
        let pushed = client.subscribe(channel.clone()).into();
        let migrated = Mutex::new(HashSet::from([FLEET_SPACE.to_owned()]));
        let connection = Arc::new(Connection { client, channel, pushed, migrated });
        Ok(Self { connection, instance: instance.to_owned(), clock: None })
    }

    /// Another instance, on the same connections.
    pub fn handle(&self, instance: &str) -> Self {
        Self { instance: instance.to_owned(), ..self.clone() }
    }

    /// Replaces Redis's clock, so that tests can run the script in virtual time.
    pub fn with_clock(self, clock: Clock) -> Self {
        Self { clock: Some(clock), ..self }
    }

    async fn migrate(&self, space: &str) -> Result<(), StoreError> {
        let keys = format_1::KEYS.map(|name| script::prefix(space) + name);
        let facts = format_1::facts(self.eval(space, &FORMAT_1, &keys, &[]).await?);
        if !facts.is_empty() {
            self.send(space, &SyncRequest { facts, ..SyncRequest::default() }).await?;
        }
        self.connection.migrated.lock().insert(space.to_owned());
        Ok(())
    }

    async fn send(&self, space: &str, request: &SyncRequest) -> Result<SyncReply, StoreError> {
        let now = self.clock.as_ref().map(|now| now());
        let channel = &self.connection.channel;
        let sender = wire::Sender { instance: &self.instance, space, channel, now };
        let (keys, argument) = (script::keys(space, request), wire::argument(&sender, request));
        let answer: wire::Answer = self.eval(space, &SYNC, &keys, &[argument]).await?;
        if answer.0.is_empty() {
            return Err(overtaken());
        }
        wire::reply(request, answer).ok_or_else(|| unreadable(space))
    }

    async fn eval<T: FromRedisValue>(
        &self,
        space: &str,
        script: &Script,
        keys: &[String],
        arguments: &[String],
    ) -> Result<T, StoreError> {
        match self.connection.client.eval(script, keys, arguments).await {
            Ok(value) => T::from_redis_value(value).map_err(|_| unreadable(space)),
            Err(EvalError::Store(error)) => Err(error),
            Err(EvalError::Script { host, error }) => Err(match script::refusal(&error) {
                Some(why) => Refused(format!("cannot use Redis at {host} for `{space}`: {why}")),
                None => Unavailable(format!("Redis at {host} failed: {error}")),
            }),
        }
    }
}

fn unreadable(space: &str) -> StoreError {
    Refused(format!("Redis holds something for `{space}` that herdguard cannot read"))
}

impl Store for RedisStore {
    fn sync<'a>(&'a self, space: &'a str, request: &'a SyncRequest) -> SyncFuture<'a> {
        Box::pin(async move {
            if !self.connection.migrated.lock().contains(space) {
                self.migrate(space).await?;
            }
            self.send(space, request).await
        })
    }

    fn is_for_fleet(&self) -> bool {
        true
    }

    fn timeout(&self) -> Duration {
        TIMEOUT
    }

    fn next_event(&self) -> BoxFuture<'_, Option<StoreEvent>> {
        Box::pin(async {
            Some(match self.connection.pushed.lock().await.recv().await? {
                Heard::Subscribed => StoreEvent::Pushing(true),
                Heard::Lost => StoreEvent::Pushing(false),
                Heard::Message(message) => {
                    let (space, news) = wire::pushed(&message).unwrap_or_default();
                    StoreEvent::News { space, news }
                }
            })
        })
    }
}
