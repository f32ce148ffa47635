//! Runs one script, and tells the script's errors from the server's.

use std::sync::Arc;
use std::time::Duration;

use herdguard_config::location::Host;
use redis::{RedisError, RedisResult, Value, cmd};
use tokio::time::timeout;

use super::dial::{failure, silent};
use super::primary::Session;
use super::router::Router;
use crate::store::StoreError;

/// For a caller that does not give up by itself.
const EVAL_TIMEOUT: Duration = Duration::from_secs(5);

/// With these a server says that it cannot serve, whatever the script.
const SERVER_ERRORS: [&str; 7] =
    ["BUSY", "LOADING", "MISCONF", "NOAUTH", "NOPERM", "NOREPLICAS", "OOM"];

/// The redis crate's own type hides its source, and loads it with a command that needs an ACL rule.
pub struct Script {
    source: String,
    hash: String,
}

impl Script {
    pub fn new(source: &str) -> Self {
        Self { source: source.to_owned(), hash: redis::Script::new(source).get_hash().to_owned() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum EvalError {
    /// The server ran the script and answered with an error, such as its own `error()` or
    /// `WRONGTYPE`.
    #[error("Redis at {host} failed: {error}")]
    Script { host: String, error: RedisError },
    /// The server is down, frozen, full or not the primary. The script may have run.
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub async fn run(
    router: &Router,
    script: &Script,
    keys: &[String],
    args: &[String],
) -> Result<Value, EvalError> {
    let mut check = CheckOnDrop { router: Some(router), session: None };
    let session = router.session(keys.first().map_or("", String::as_str))?;
    check.session = Some(Arc::clone(&session));

    let answer = timeout(EVAL_TIMEOUT, send(&session, script, keys, args)).await;
    let answer = answer.map_err(|_| silent(&session.host))?.map_err(|error| {
        // A new connection looks the name up again, and it may now lead to the new primary.
        if is_demoted(&error) || error.is_io_error() || error.is_unrecoverable_error() {
            session.broken.notify_one();
        }
        classify(error, &session.host)
    });
    if !matches!(answer, Err(EvalError::Store(_))) {
        check.router = None;
        session.on_answer();
    }
    answer
}

async fn send(
    session: &Session,
    script: &Script,
    keys: &[String],
    args: &[String],
) -> RedisResult<Value> {
    let mut commands = session.commands.clone();
    let mut call = async |verb, script: &str| {
        cmd(verb).arg(script).arg(keys.len()).arg(keys).arg(args).query_async(&mut commands).await
    };
    match call("EVALSHA", &script.hash).await {
        Err(error) if error.code() == Some("NOSCRIPT") => call("EVAL", &script.source).await,
        answer => answer,
    }
}

fn classify(error: RedisError, host: &Host) -> EvalError {
    let is_servers = error.code().is_none_or(|code| SERVER_ERRORS.contains(&code));
    if is_servers || error.is_cluster_error() || is_demoted(&error) {
        return failure(host, &error).into();
    }
    EvalError::Script { host: host.to_string(), error }
}

fn is_demoted(error: &RedisError) -> bool {
    // Before Redis 7, an error inside a script has its code in the text.
    matches!(error.code(), Some("READONLY" | "MASTERDOWN"))
        || error.detail().is_some_and(|detail| detail.contains("READONLY"))
}

/// Has the connection checked unless the script is answered. A frozen server shows only as a
/// caller that gives up.
struct CheckOnDrop<'a> {
    router: Option<&'a Router>,
    session: Option<Arc<Session>>,
}

impl Drop for CheckOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(router) = self.router {
            router.report_trouble();
            if let Some(session) = &self.session {
                session.needs_check.notify_one();
            }
        }
    }
}
