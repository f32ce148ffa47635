//! Looking up the names that a pattern matches, of which many may be dead.
//!
//! The system's resolver holds a thread until it has an answer, whether or not anyone still waits
//! for it. So a name has one lookup at a time, and names that were slow before share a few threads.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::dial::DialError;

const THREADS: usize = 768;
const THREADS_FOR_SLOW: usize = 64;

/// Over all workers.
pub const MAX_LOOKUPS: usize = THREADS + THREADS_FOR_SLOW;

/// A name server that is going to answer has done so by now.
const SLOW: Duration = Duration::from_secs(2);

const MAX_SLOW_NAMES: usize = 8192;

type Found = Result<Vec<IpAddr>, DialError>;
type LookUp = dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync;

struct Resolver {
    look_up: Box<LookUp>,
    threads: Semaphore,
    threads_for_slow: Semaphore,
    pending: Mutex<HashMap<String, watch::Sender<Option<Found>>>>,
    slow: Mutex<HashSet<String>>,
}

pub async fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>, DialError> {
    static SYSTEM: LazyLock<Arc<Resolver>> = LazyLock::new(|| {
        Resolver::new(Box::new(|name| Ok((name, 0).to_socket_addrs()?.map(|it| it.ip()).collect())))
    });
    let found = match host.parse() {
        Ok(address) => vec![address],
        Err(_) => SYSTEM.resolve(host).await?,
    };
    Ok(found.into_iter().map(|address| SocketAddr::new(address, port)).collect())
}

fn interrupted() -> DialError {
    DialError::in_lookup(ErrorKind::Interrupted.into())
}

impl Resolver {
    fn new(look_up: Box<LookUp>) -> Arc<Self> {
        Arc::new(Self {
            look_up,
            threads: Semaphore::new(THREADS),
            threads_for_slow: Semaphore::new(THREADS_FOR_SLOW),
            pending: Mutex::default(),
            slow: Mutex::default(),
        })
    }

    async fn resolve(self: &Arc<Self>, name: &str) -> Found {
        let start = || {
            tokio::spawn(Arc::clone(self).run(name.to_owned()));
            watch::Sender::new(None)
        };
        let mut answer =
            self.pending.lock().entry(name.to_owned()).or_insert_with(start).subscribe();
        let found = answer.wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
        found.unwrap_or_else(|| Err(interrupted()))
    }

    async fn run(self: Arc<Self>, name: String) {
        let was_slow = self.slow.lock().contains(&name);
        let _thread = if was_slow { &self.threads_for_slow } else { &self.threads }.acquire().await;
        {
            let mut pending = self.pending.lock();
            // Its callers may have given up while it waited for a thread.
            if pending.get(&name).is_none_or(watch::Sender::is_closed) {
                pending.remove(&name);
                return;
            }
        }
        let (resolver, asked, started) = (Arc::clone(&self), name.clone(), Instant::now());
        let found =
            spawn_blocking(move || (resolver.look_up)(&asked).map_err(DialError::in_lookup));
        let found = found.await.unwrap_or_else(|_| Err(interrupted()));
        // A slow success may be the fault of our own name server, and must not demote every name.
        self.note(&name, found.is_err() && started.elapsed() >= SLOW);
        if let Some(waiting) = self.pending.lock().remove(&name) {
            waiting.send_replace(Some(found));
        }
    }

    fn note(&self, name: &str, is_slow: bool) {
        let mut slow = self.slow.lock();
        if !is_slow {
            slow.remove(name);
            return;
        }
        if slow.len() >= MAX_SLOW_NAMES {
            slow.clear();
        }
        slow.insert(name.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use futures_util::FutureExt;
    use parking_lot::RwLock;
    use tokio::time::{sleep, timeout};

    use super::*;

    /// Asks for each dead name three times, while their lookups hang. Gives how many threads that
    /// has taken once a healthy name has been resolved.
    fn threads_held(dead: usize, were_slow: bool, expected: usize) -> usize {
        let (gate, held) = (Arc::new(RwLock::new(())), Arc::new(AtomicUsize::new(0)));
        let resolver = Resolver::new(Box::new({
            let (gate, held) = (Arc::clone(&gate), Arc::clone(&held));
            move |name| {
                if name != "healthy" {
                    held.fetch_add(1, SeqCst);
                    drop(gate.read());
                }
                Ok(vec![[192, 0, 2, 1].into()])
            }
        }));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let _hanging = gate.write();
        let names: Vec<_> = (0..dead).map(|number| format!("dead-{number}")).collect();
        names.iter().for_each(|name| resolver.note(name, were_slow));
        let scenario = async {
            let mut calls = Vec::new();
            for name in names.iter().cycle().take(3 * dead) {
                let mut call = Box::pin(resolver.resolve(name));
                assert!((&mut call).now_or_never().is_none());
                calls.push(call);
            }
            while held.load(SeqCst) < expected {
                sleep(Duration::from_millis(1)).await;
            }
            resolver.resolve("healthy").await.unwrap();
            held.load(SeqCst)
        };
        runtime.block_on(async { timeout(Duration::from_secs(20), scenario).await }).unwrap()
    }

    #[test]
    fn a_name_holds_one_thread_however_often_it_is_asked_for() {
        assert_eq!(threads_held(5, false, 5), 5);
    }

    #[test]
    fn names_that_were_slow_leave_threads_for_a_healthy_one() {
        assert_eq!(threads_held(2 * MAX_LOOKUPS, true, THREADS_FOR_SLOW), THREADS_FOR_SLOW);
    }
}
