//! The store of a single guard: a SQLite database in a folder that it alone may use.

mod database;
mod folder;
mod ledgers;
mod rows;

use std::path::Path;
use std::time::Duration;

use herdguard_core::sync::{SyncReply, SyncRequest};
use ledgers::Ledgers;
use tokio::sync::{mpsc, oneshot};

use super::StoreError::{self, Refused, Unavailable};
use super::{Clock, Options, Store, SyncFuture};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Syncs that can wait for a slow disk before their callers do.
const QUEUE: usize = 256;

pub struct SqliteStore {
    jobs: mpsc::Sender<Job>,
}

struct Job {
    upstream: String,
    request: SyncRequest,
    reply: oneshot::Sender<Result<SyncReply, StoreError>>,
}

impl SqliteStore {
    /// The folder is given up a moment after the store is dropped.
    pub async fn open(folder: &Path, options: Options, clock: Clock) -> Result<Self, StoreError> {
        let mut ledgers = Ledgers::new(folder, options);
        let (jobs, mut queue) = mpsc::channel::<Job>(QUEUE);
        let (opened, opening) = oneshot::channel();
        // A thread of its own, since every commit waits for the disk.
        let thread = std::thread::Builder::new().name("herdguard-store".into()).spawn(move || {
            let _ = opened.send(ledgers.open());
            while let Some(Job { upstream, request, reply }) = queue.blocking_recv() {
                if !reply.is_closed() {
                    let _ = reply.send(ledgers.sync(&upstream, &request, clock()));
                }
            }
        });
        thread.map_err(|error| Refused(format!("cannot start the store's thread: {error}")))?;
        match opening.await {
            Ok(Err(refusal @ Refused(_))) => Err(refusal),
            _ => Ok(Self { jobs }),
        }
    }
}

impl Store for SqliteStore {
    fn sync<'a>(&'a self, upstream: &'a str, request: &'a SyncRequest) -> SyncFuture<'a> {
        Box::pin(async move {
            let (reply, replied) = oneshot::channel();
            let job = Job { upstream: upstream.to_owned(), request: request.clone(), reply };
            // A job that cannot be sent is dropped, which `replied` reports.
            let _ = self.jobs.send(job).await;
            replied.await.unwrap_or_else(|_| Err(Unavailable("the store has stopped".into())))
        })
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn timeout(&self) -> Duration {
        TIMEOUT
    }
}
