//! Keeps a connection to each primary, and follows them as they move.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use herdguard_config::location::Topology;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::dial::{Dialer, RETRY};
use super::discovery::{Discovery, Primaries, slot};
use super::primary::{Primary, Session};
use crate::store::StoreError::{self, Refused, Unavailable};

/// A seed may itself be cut off, so it is changed after this many lookups that cured nothing.
const MAX_LOOKUPS_PER_SEED: u32 = 10;

type SlotMap = Vec<(RangeInclusive<u16>, Arc<Primary>)>;

/// `None` until the first lookup has ended.
type Routes = Option<Result<SlotMap, StoreError>>;

pub struct Router {
    pub dialer: Arc<Dialer>,
    routes: watch::Receiver<Routes>,
    changes: watch::Receiver<()>,
    trouble: Arc<Notify>,
    _follower: JoinSet<()>,
}

impl Router {
    pub fn start(dialer: Dialer) -> Self {
        let (dialer, trouble) = (Arc::new(dialer), Arc::new(Notify::new()));
        let (publish, routes) = watch::channel(None);
        let (announce, changes) = watch::channel(());
        let mut follower = JoinSet::new();
        follower.spawn(follow(Arc::clone(&dialer), publish, announce, Arc::clone(&trouble)));
        Self { dialer, routes, changes, trouble, _follower: follower }
    }

    /// The connection to the primary that has this key.
    pub fn session(&self, key: &str) -> Result<Arc<Session>, StoreError> {
        let slot = slot(key);
        let routes = self.routes.borrow();
        let found = match &*routes {
            Some(Ok(slot_map)) => slot_map.iter().find(|(slots, _)| slots.contains(&slot)),
            Some(Err(error)) => return Err(error.clone()),
            None => None,
        };
        match found {
            Some((_, primary)) => primary.session(),
            None => Err(Unavailable(format!("found no primary at {}", self.dialer.location))),
        }
    }

    /// Every node of a Cluster hears every channel, so any primary can stand in for one that is down.
    pub fn session_for_channel(&self, channel: &str) -> Option<Arc<Session>> {
        self.session(channel).ok().or_else(|| {
            let routes = self.routes.borrow();
            let slot_map = routes.as_ref()?.as_ref().ok()?;
            slot_map.iter().find_map(|(_, primary)| primary.session().ok())
        })
    }

    /// Is told whenever a key may have a different session.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.clone()
    }

    /// Asks for the primaries to be looked up again.
    pub fn report_trouble(&self) {
        self.trouble.notify_one();
    }

    /// Waits up to `limit` for the first try at each primary.
    pub async fn refusal(&self, limit: Duration) -> Option<StoreError> {
        let _ = timeout(limit, async {
            let _ = self.routes.clone().wait_for(Option::is_some).await;
            let routes = self.routes.borrow().clone();
            for (_, primary) in routes.and_then(Result::ok).unwrap_or_default() {
                primary.tried().await;
            }
        })
        .await;
        let errors = match self.routes.borrow().as_ref()? {
            Ok(slot_map) => {
                slot_map.iter().filter_map(|(_, primary)| primary.session().err()).collect()
            }
            Err(error) => vec![error.clone()],
        };
        errors.into_iter().find(|error| matches!(error, Refused(_)))
    }
}

async fn follow(
    dialer: Arc<Dialer>,
    routes: watch::Sender<Routes>,
    changes: watch::Sender<()>,
    trouble: Arc<Notify>,
) {
    // After a planned Sentinel failover the old primary takes writes for several seconds, with no
    // error to give it away. A Cluster node says at once that it has lost a slot.
    let is_sentinel = matches!(dialer.location.topology, Topology::Sentinel { .. });
    let interval = Duration::from_secs(if is_sentinel { 1 } else { 30 });
    let mut discovery = Discovery::new(Arc::clone(&dialer));
    let (mut slot_map, mut fruitless) = (SlotMap::new(), 0);
    loop {
        match discovery.find_primaries().await {
            Ok(primaries) => {
                slot_map = remap(&dialer, &slot_map, primaries, &changes);
                routes.send_replace(Some(Ok(slot_map.clone())));
                changes.send_replace(());
            }
            Err(error) if slot_map.is_empty() => {
                routes.send_replace(Some(Err(error)));
                trouble.notify_one();
            }
            // The primaries may well outlive their seeds.
            Err(_) => {}
        }
        sleep(RETRY).await;
        fruitless =
            if timeout(interval, trouble.notified()).await.is_ok() { fruitless + 1 } else { 0 };
        if fruitless == MAX_LOOKUPS_PER_SEED {
            discovery.next_seed();
            fruitless = 0;
        }
    }
}

fn remap(
    dialer: &Arc<Dialer>,
    old: &SlotMap,
    primaries: Primaries,
    changes: &watch::Sender<()>,
) -> SlotMap {
    let mut slot_map = SlotMap::new();
    for (slots, host) in primaries {
        let primary = match old.iter().chain(&slot_map).find(|(_, primary)| primary.host == host) {
            Some((_, primary)) => Arc::clone(primary),
            None => Arc::new(Primary::start(Arc::clone(dialer), host, changes.clone())),
        };
        slot_map.push((slots, primary));
    }
    slot_map
}
