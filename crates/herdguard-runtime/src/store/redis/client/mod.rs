//! A client for one server, Sentinel or Cluster that runs scripts and hears a channel.
//!
//! Connections are made in the background, so no script waits for one.

mod dial;
mod discovery;
mod eval;
mod format;
mod primary;
mod router;
mod subscription;

use std::sync::Arc;
use std::time::Duration;

use dial::Dialer;
pub use eval::{EvalError, Script};
use herdguard_config::location::RedisLocation;
use parking_lot::Mutex;
use router::Router;
pub use subscription::Heard;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::store::StoreError;

/// How long `open` waits to learn whether the store is to be refused.
const FIRST_CONTACT: Duration = Duration::from_secs(1);

/// Its tasks live on the runtime that opens it, and end when it is dropped.
pub struct Client {
    router: Arc<Router>,
    runtime: Handle,
    subscriptions: Mutex<JoinSet<()>>,
}

impl Client {
    /// Fails only with [`StoreError::Refused`], and waits at most 1 s. A server that is down is
    /// used once it is up.
    pub async fn open(location: &RedisLocation) -> Result<Self, StoreError> {
        let router = Arc::new(Router::start(Dialer::new(location)?));
        match router.refusal(FIRST_CONTACT).await {
            Some(refusal) => Err(refusal),
            None => {
                Ok(Self { router, runtime: Handle::current(), subscriptions: Mutex::default() })
            }
        }
    }

    /// Runs a script on the primary that has `keys[0]`. All keys must share a hash tag.
    ///
    /// It fails at once while that primary is known to be down or frozen. The caller gives up by
    /// dropping the future. A script is sent again only if the server says that it does not have it.
    pub async fn eval(
        &self,
        script: &Script,
        keys: &[String],
        args: &[String],
    ) -> Result<redis::Value, EvalError> {
        eval::run(&self.router, script, keys, args).await
    }

    /// Keeps a subscription alive, on a connection of its own, until the receiver is dropped.
    ///
    /// All of a server's databases share its channels. A Cluster passes messages between its nodes
    /// with no promise of delivery, so there the channel is heard on the primary of its own hash
    /// slot while that is up.
    pub fn subscribe(&self, channel: String) -> mpsc::Receiver<Heard> {
        let (sender, receiver) = mpsc::channel(subscription::BACKLOG);
        let mut tasks = self.subscriptions.lock();
        while tasks.try_join_next().is_some() {}
        tasks.spawn_on(subscription::run(Arc::clone(&self.router), channel, sender), &self.runtime);
        receiver
    }
}
