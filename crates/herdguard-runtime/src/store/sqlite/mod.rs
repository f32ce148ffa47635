//! The store of a single guard: a SQLite database in a folder that it alone may use, but for a
//! predecessor that is still draining.

mod database;
mod folder;
mod format_1;
mod problem;
mod rows;
mod session;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use herdguard_core::sync::{SyncReply, SyncRequest};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::timeout;

use self::session::Session;
use super::StoreError::{self, Refused, Unavailable};
use super::{BoxFuture, Clock, Options, Store, StoreEvent, SyncFuture};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Syncs that can wait for a slow disk before their callers do. Those that do share one commit.
const QUEUE: usize = 256;

#[derive(Clone)]
pub struct SqliteStore {
    jobs: mpsc::Sender<Job>,
    folder: PathBuf,
    instance: String,
    replaced: Arc<Notify>,
}

enum Job {
    Sync(Exchange),
    Run(Box<dyn FnOnce(&mut Session) + Send>),
}

struct Exchange {
    instance: String,
    space: String,
    request: SyncRequest,
    reply: oneshot::Sender<Result<SyncReply, StoreError>>,
}

impl SqliteStore {
    /// The folder is given up a moment after the store is dropped.
    pub async fn open(folder: &Path, options: Options, clock: Clock) -> Result<Self, StoreError> {
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
        let replaced = Arc::new(Notify::new());
        let mut session = Session::new(folder.clone(), options.lazy, Arc::clone(&replaced));
        let (jobs, queue) = mpsc::channel(QUEUE);
        let (opened, opening) = oneshot::channel();
        // A thread of its own, since every commit waits for the disk.
        let thread = std::thread::Builder::new().name("herdguard-store".into()).spawn(move || {
            let _ = opened.send(session.open());
            serve(session, queue, &clock);
        });
        thread.map_err(|error| Refused(format!("cannot start the store's thread: {error}")))?;
        match opening.await {
            Ok(Err(refusal @ Refused(_))) => Err(refusal),
            _ => Ok(Self { jobs, folder, instance: options.instance, replaced }),
        }
    }

    /// Another instance, on the same connection.
    pub fn handle(&self, instance: &str) -> Self {
        Self { instance: instance.to_owned(), ..self.clone() }
    }

    /// Waits no longer than a sync does.
    async fn run(&self, change: impl FnOnce(&mut Session) + Send + 'static) {
        let (done, dropped) = oneshot::channel::<()>();
        let job = Job::Run(Box::new(move |session| {
            change(session);
            drop(done);
        }));
        let _ =
            timeout(TIMEOUT, async { (self.jobs.send(job).await.is_ok(), dropped.await) }).await;
    }
}

fn serve(mut session: Session, mut queue: mpsc::Receiver<Job>, clock: &Clock) {
    let mut jobs = Vec::new();
    while queue.blocking_recv_many(&mut jobs, QUEUE) > 0 {
        let mut batch = Vec::new();
        for job in jobs.drain(..) {
            match job {
                Job::Sync(exchange) if exchange.reply.is_closed() => {}
                Job::Sync(exchange) => batch.push(exchange),
                Job::Run(change) => change(&mut session),
            }
        }
        let replies = if batch.is_empty() { Vec::new() } else { session.sync(&batch, clock) };
        for (exchange, reply) in batch.into_iter().zip(replies) {
            let _ = exchange.reply.send(reply);
        }
    }
}

impl Store for SqliteStore {
    fn sync<'a>(&'a self, space: &'a str, request: &'a SyncRequest) -> SyncFuture<'a> {
        Box::pin(async move {
            let (reply, replied) = oneshot::channel();
            let (instance, space) = (self.instance.clone(), space.to_owned());
            let exchange = Exchange { instance, space, request: request.clone(), reply };
            // A job that cannot be sent is dropped, which `replied` reports.
            let _ = self.jobs.send(Job::Sync(exchange)).await;
            replied.await.unwrap_or_else(|_| Err(Unavailable("the store has stopped".into())))
        })
    }

    fn timeout(&self) -> Duration {
        TIMEOUT
    }

    fn has_predecessor(&self) -> bool {
        folder::is_draining(&self.folder)
    }

    fn set_owner(&self, is_owner: bool) -> BoxFuture<'_, ()> {
        Box::pin(self.run(move |session| session.set_owner(is_owner)))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.run(Session::close))
    }

    fn next_event(&self) -> BoxFuture<'_, Option<StoreEvent>> {
        Box::pin(async {
            self.replaced.notified().await;
            Some(StoreEvent::Replaced)
        })
    }
}
