//! Keeps a link to each primary, and follows them as they move.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use herdguard_config::location::Topology;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::dial::{Dialer, RETRY};
use super::link::Link;
use super::survey::{Primaries, Surveyor, slot};
use crate::store::StoreError::{self, Refused, Unavailable};

/// A guide may itself be cut off, so it is changed after this many surveys that cured nothing.
const SURVEYS_A_GUIDE: u32 = 10;

type Links = Vec<(RangeInclusive<u16>, Arc<Link>)>;

/// `None` until the first survey has ended.
type Routes = Option<Result<Links, StoreError>>;

pub struct Router {
    name: String,
    routes: watch::Receiver<Routes>,
    trouble: Arc<Notify>,
    _follower: JoinSet<()>,
}

impl Router {
    pub fn start(dialer: Dialer) -> Self {
        let (name, trouble) = (dialer.location.to_string(), Arc::new(Notify::new()));
        let (publish, routes) = watch::channel(None);
        let mut follower = JoinSet::new();
        follower.spawn(follow(Arc::new(dialer), publish, Arc::clone(&trouble)));
        Self { name, routes, trouble, _follower: follower }
    }

    pub fn link(&self, tag: &str) -> Result<Arc<Link>, StoreError> {
        let slot = slot(tag);
        let link = match &*self.routes.borrow() {
            Some(Ok(links)) => links.iter().find(|(slots, _)| slots.contains(&slot)).cloned(),
            Some(Err(error)) => return Err(error.clone()),
            None => None,
        };
        link.map(|(_, link)| link)
            .ok_or_else(|| Unavailable(format!("found no primary at {}", self.name)))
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
            for (_, link) in routes.and_then(Result::ok).unwrap_or_default() {
                link.tried().await;
            }
        })
        .await;
        let errors = match self.routes.borrow().as_ref()? {
            Ok(links) => links.iter().filter_map(|(_, link)| link.line().err()).collect(),
            Err(error) => vec![error.clone()],
        };
        errors.into_iter().find(|error| matches!(error, Refused(_)))
    }
}

async fn follow(dialer: Arc<Dialer>, routes: watch::Sender<Routes>, trouble: Arc<Notify>) {
    // After a planned Sentinel failover the old primary takes writes for several seconds, with no
    // error to give it away. A Cluster node says at once that it has lost a slot.
    let is_sentinel = matches!(dialer.location.topology, Topology::Sentinel { .. });
    let calm = Duration::from_secs(if is_sentinel { 1 } else { 30 });
    let mut surveyor = Surveyor::new(Arc::clone(&dialer));
    let (mut links, mut in_vain) = (Links::new(), 0);
    loop {
        match surveyor.survey().await {
            Ok(primaries) => {
                links = relink(&dialer, &links, primaries);
                routes.send_replace(Some(Ok(links.clone())));
            }
            Err(error) if links.is_empty() => {
                routes.send_replace(Some(Err(error)));
                trouble.notify_one();
            }
            // The primaries may well outlive their guides.
            Err(_) => {}
        }
        sleep(RETRY).await;
        in_vain = if timeout(calm, trouble.notified()).await.is_ok() { in_vain + 1 } else { 0 };
        if in_vain == SURVEYS_A_GUIDE {
            surveyor.change_guide();
            in_vain = 0;
        }
    }
}

fn relink(dialer: &Arc<Dialer>, old: &Links, primaries: Primaries) -> Links {
    let mut links = Links::new();
    for (slots, host) in primaries {
        let link = match old.iter().chain(&links).find(|(_, link)| link.host == host) {
            Some((_, link)) => Arc::clone(link),
            None => Arc::new(Link::start(Arc::clone(dialer), host)),
        };
        links.push((slots, link));
    }
    links
}
