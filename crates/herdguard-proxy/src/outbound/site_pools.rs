//! One worker's connections to the hosts of patterns. There may be any number of those, so only
//! the most recently used are kept.

use std::cell::Cell;
use std::rc::Rc;

use foldhash::HashMap;
use tokio::time::Instant;

use super::{Endpoint, Pool};
use crate::net::Site;

const MAX_SITES: usize = 256;

/// Over all of them.
const MAX_IDLE: usize = 256;

/// Counting idle connections takes a pass over the sites, so it is done once in this many calls.
const TRIM_EVERY: u64 = 32;

pub struct SitePool {
    pub endpoint: Endpoint,
    pub pool: Rc<Pool>,
    used_by: Cell<u64>,
}

/// By the id of the upstream's settings.
#[derive(Default)]
pub struct SitePools {
    sites: HashMap<(u64, Site), Rc<SitePool>>,
    calls: u64,
}

impl SitePools {
    /// `pattern` is the endpoint of the upstream that has `hosts`.
    pub fn get(
        &mut self,
        id: u64,
        pattern: &Endpoint,
        site: &Site,
    ) -> Result<Rc<SitePool>, String> {
        self.calls += 1;
        if self.calls.is_multiple_of(TRIM_EVERY) {
            self.trim();
        }
        let key = (id, site.clone());
        if let Some(known) = self.sites.get(&key) {
            known.used_by.set(self.calls);
            return Ok(Rc::clone(known));
        }
        let endpoint = pattern.at(site)?;
        if self.sites.len() >= MAX_SITES {
            // A call in progress has its own reference, and its connection closes when it ends.
            let oldest = self.sites.values().map(|site| site.used_by.get()).min();
            self.sites.retain(|_, site| Some(site.used_by.get()) != oldest);
        }
        let pool = Pool::new(&endpoint);
        let new = Rc::new(SitePool { endpoint, pool, used_by: self.calls.into() });
        self.sites.insert(key, Rc::clone(&new));
        Ok(new)
    }

    /// Closes the idle connections that are over the limit, of the least recently used sites first.
    fn trim(&self) {
        let idle: usize = self.sites.values().map(|site| site.pool.idle_count()).sum();
        let Some(mut excess) = idle.checked_sub(MAX_IDLE).filter(|&it| it > 0) else { return };
        let mut sites: Vec<_> = self.sites.values().collect();
        sites.sort_unstable_by_key(|site| site.used_by.get());
        for site in sites {
            excess -= site.pool.close_idle(excess);
        }
    }

    pub fn sweep(&mut self, now: Instant) {
        self.sites.retain(|_, site| {
            site.pool.sweep(now) || site.pool.is_in_use() || Rc::strong_count(site) > 1
        });
        self.trim();
    }
}
