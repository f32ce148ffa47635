//! Asks a seed node, which is a sentinel or a cluster node, where the primaries are.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use herdguard_config::location::{Host, Topology};
use redis::{Value, cmd, from_redis_value_ref};

use super::dial::{Connection, Dialer, failure, within};
use crate::store::StoreError::{self, Unavailable};

pub const SLOTS: u16 = 16384;

/// How long one seed can hold up the question to the next.
const SEED_TIMEOUT: Duration = Duration::from_millis(700);

pub type Primaries = Vec<(RangeInclusive<u16>, Host)>;

pub struct Discovery {
    dialer: Arc<Dialer>,
    /// The one at the front is asked first.
    seeds: VecDeque<Host>,
    connection: Option<Connection>,
}

impl Discovery {
    pub fn new(dialer: Arc<Dialer>) -> Self {
        Self { seeds: dialer.location.hosts.clone().into(), dialer, connection: None }
    }

    pub async fn find_primaries(&mut self) -> Result<Primaries, StoreError> {
        let mut worst = Unavailable(format!("{} names no host", self.dialer.location));
        for _ in 0..self.seeds.len() {
            let Some(seed) = self.seeds.front().cloned() else { break };
            match within(SEED_TIMEOUT, &seed, self.query_seed(&seed)).await {
                Ok(primaries) => return Ok(primaries),
                Err(error) if matches!(worst, Unavailable(_)) => worst = error,
                Err(_) => {}
            }
            self.next_seed();
        }
        Err(worst)
    }

    pub fn next_seed(&mut self) {
        self.connection = None;
        self.seeds.rotate_left(self.seeds.len().min(1));
    }

    async fn query_seed(&mut self, seed: &Host) -> Result<Primaries, StoreError> {
        let dialer = Arc::clone(&self.dialer);
        match &dialer.location.topology {
            Topology::Single => Ok(vec![(0..=SLOTS, seed.clone())]),
            Topology::Sentinel { master } => {
                let mut question = cmd("SENTINEL");
                question.arg("get-master-addr-by-name").arg(master);
                let answer = self.connected(seed).await?.query::<Option<_>>(&question).await;
                let (name, port) =
                    answer.map_err(|error| failure(seed, &error))?.ok_or_else(|| {
                        Unavailable(format!(
                            "the sentinel at {seed} knows no primary named {master}"
                        ))
                    })?;
                Ok(vec![(0..=SLOTS, Host { name, port })])
            }
            Topology::Cluster => {
                let answer = self.connected(seed).await?.query(cmd("CLUSTER").arg("SLOTS")).await;
                let ranges: Vec<Vec<Value>> = answer.map_err(|error| failure(seed, &error))?;
                self.read_cluster(&ranges, seed)
            }
        }
    }

    async fn connected(&mut self, seed: &Host) -> Result<&mut Connection, StoreError> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.dialer.seed(seed).await?,
        };
        Ok(self.connection.insert(connection))
    }

    /// Every node becomes a seed, as those in the URL may be the ones that die.
    fn read_cluster(
        &mut self,
        ranges: &[Vec<Value>],
        seed: &Host,
    ) -> Result<Primaries, StoreError> {
        let (mut primaries, mut known) = (Vec::new(), self.dialer.location.hosts.clone());
        for range in ranges {
            let [first, last, nodes @ ..] = range.as_slice() else { continue };
            let slots = from_redis_value_ref(first).ok().zip(from_redis_value_ref(last).ok());
            let primary = nodes.first().and_then(|node| read_node(node, seed));
            primaries.extend(slots.zip(primary).map(|((first, last), host)| (first..=last, host)));
            known.extend(nodes.iter().filter_map(|node| read_node(node, seed)));
        }
        if primaries.is_empty() {
            return Err(Unavailable(format!("the Redis Cluster at {seed} serves no slots")));
        }
        self.seeds.retain(|host| host == seed || known.contains(host));
        for host in known {
            if !self.seeds.contains(&host) {
                self.seeds.push_back(host);
            }
        }
        Ok(primaries)
    }
}

fn read_node(node: &Value, seed: &Host) -> Option<Host> {
    let [name, port, ..] = node.as_sequence()? else { return None };
    let name = from_redis_value_ref::<Option<String>>(name).ok()?;
    // A node that does not know its own address is at the one that we reached.
    let name = name.filter(|name| !name.is_empty()).unwrap_or_else(|| seed.name.clone());
    Some(Host { name, port: from_redis_value_ref(port).ok()? })
}

/// Cluster's CRC-16 (XMODEM) of a key's hash tag, or of all of a key that has none.
pub fn slot(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let tag = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    let step = |crc: u16, _| if crc & 0x8000 == 0 { crc << 1 } else { (crc << 1) ^ 0x1021 };
    tag.bytes().fold(0, |crc, byte| (0..8).fold(crc ^ (u16::from(byte) << 8), step)) % SLOTS
}
