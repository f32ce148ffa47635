//! A store of any kind under a clock that the test moves.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use herdguard_config::Location;
use herdguard_core::sync::{CounterReply, CounterRequest, Spending, SyncReply, SyncRequest};
use herdguard_runtime::store::{
    self, Clock, MemoryStore, Options, RedisStore, SqliteStore, Store, StoreError,
};
use tempfile::TempDir;

use crate::server::Server;

/// Has all sixteen digits, so that any rounding shows.
pub const START: u64 = 1_798_204_849_123_457;
pub const MS: u64 = 1000;
pub const SECOND: u64 = 1_000_000;
pub const END: u64 = START * 4;

pub struct World {
    now: Arc<AtomicU64>,
    kind: Kind,
}

enum Kind {
    Memory(MemoryStore),
    Sqlite(SqliteStore, TempDir),
    Redis(RedisStore, Server),
}

fn clock() -> (Arc<AtomicU64>, Clock) {
    let now = Arc::new(AtomicU64::new(START));
    (Arc::clone(&now), Arc::new(move || now.load(Relaxed)))
}

impl World {
    pub async fn memory() -> Self {
        let (now, clock) = clock();
        Self { now, kind: Kind::Memory(MemoryStore::new(clock)) }
    }

    pub async fn sqlite() -> Self {
        let ((now, clock), folder) = (clock(), TempDir::new().unwrap());
        let options = Options { instance: "a".into(), lazy: false };
        let store = SqliteStore::open(folder.path(), options, clock).await.unwrap();
        Self { now, kind: Kind::Sqlite(store, folder) }
    }

    pub async fn redis() -> Self {
        let ((now, clock), server) = (clock(), Server::start(""));
        let store = redis_store(&server).await.with_clock(clock);
        Self { now, kind: Kind::Redis(store, server) }
    }

    pub fn now(&self) -> u64 {
        self.now.load(Relaxed)
    }

    pub fn set(&self, now: u64) {
        self.now.store(now, Relaxed);
    }

    pub fn pass(&self, micros: u64) {
        self.set(self.now() + micros);
    }

    pub async fn sync(
        &self,
        who: &str,
        space: &str,
        ask: &SyncRequest,
    ) -> Result<SyncReply, StoreError> {
        match &self.kind {
            Kind::Memory(store) => store.handle(who).sync(space, ask).await,
            Kind::Sqlite(store, _) => store.handle(who).sync(space, ask).await,
            Kind::Redis(store, _) => store.handle(who).sync(space, ask).await,
        }
    }

    pub async fn ask(&self, who: &str, ask: SyncRequest) -> SyncReply {
        self.sync(who, "api", &ask).await.unwrap()
    }

    pub async fn counter(&self, who: &str, ask: CounterRequest) -> CounterReply {
        self.ask(who, of_counter(ask)).await.counters[0].unwrap()
    }

    /// How many counters and facts named `job/N` take up room, whether they have expired or not.
    pub fn keys_kept(&self, below: u64) -> u64 {
        match &self.kind {
            Kind::Memory(store) => store.inspect("api", |ledger| {
                let keys = (0..below).map(|key| format!("job/{key}"));
                let kept = keys.map(|key| (ledger.counter(&key), ledger.facts.get(&key)));
                kept.map(|(counter, fact)| u64::from(counter.is_some()) + u64::from(fact.is_some()))
                    .sum()
            }),
            Kind::Sqlite(_, folder) => {
                let database =
                    rusqlite::Connection::open(folder.path().join("herdguard.db")).unwrap();
                let sql = "SELECT (SELECT count(*) FROM counters) + (SELECT count(*) FROM facts)";
                database.query_row(sql, [], |row| row.get(0)).unwrap()
            }
            Kind::Redis(_, server) => {
                let counters = server.run::<Vec<String>>("KEYS *job/*").len() as u64;
                let kept = counters + server.run::<u64>("HLEN herdguard:{api}:facts");
                assert_eq!(server.run::<u64>("ZCARD herdguard:{api}:expiry"), kept);
                kept
            }
        }
    }
}

pub async fn redis_store(server: &Server) -> RedisStore {
    let Ok(Location::Redis(location)) = Location::parse(&server.url(), ".") else { panic!() };
    let store = RedisStore::open(&location, "a").await.unwrap();
    let began = std::time::Instant::now();
    while let Err(error) = store.sync("warm-up", &SyncRequest::default()).await {
        assert!(began.elapsed() < Duration::from_secs(5), "{error}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    store
}

pub async fn open(text: &str, instance: &str) -> Result<Arc<dyn Store>, StoreError> {
    let options = Options { instance: instance.into(), lazy: false };
    store::open(&Location::parse(text, ".").unwrap(), options).await
}

pub async fn refusal(text: &str) -> String {
    match open(text, "refused").await.err() {
        Some(StoreError::Refused(why)) => why,
        other => panic!("not refused: {other:?}"),
    }
}

/// Asks to borrow `want` more of a counter of 100, for 5 s.
pub fn borrow(held: u64, want: u64) -> CounterRequest {
    let (key, ceiling, lasts) = ("month".into(), Some(100), Duration::from_secs(5));
    CounterRequest { key, held, ceiling, want, least: 1, lasts, ..CounterRequest::default() }
}

/// Asks to reserve `want` more of the same counter.
pub fn lease(taken: u64, held: u64, want: u64) -> CounterRequest {
    let spending = Some(Spending { start: 7, end: END, taken, ..Spending::default() });
    CounterRequest { spending, ..borrow(held, want) }
}

pub fn with(mut ask: CounterRequest, change: impl FnOnce(&mut Spending)) -> CounterRequest {
    change(ask.spending.as_mut().unwrap());
    ask
}

pub fn of_counter(ask: CounterRequest) -> SyncRequest {
    SyncRequest { counters: vec![ask], ..SyncRequest::default() }
}

/// One exchange, given up as a guard gives it up.
pub async fn try_quota(store: &dyn Store, ask: CounterRequest) -> Result<CounterReply, StoreError> {
    let reply = tokio::time::timeout(store.timeout(), store.sync("api", &of_counter(ask))).await;
    Ok(reply.map_err(|_| StoreError::Unavailable("gave up".into()))??.counters[0].unwrap())
}

pub async fn eventually(store: &dyn Store, ask: CounterRequest) -> CounterReply {
    let began = std::time::Instant::now();
    loop {
        match try_quota(store, ask.clone()).await {
            Ok(reply) => return reply,
            Err(error) => assert!(began.elapsed() < Duration::from_secs(30), "{error}"),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Makes a test of each case on each kind of store.
macro_rules! on_each {
    ([$($kind:ident),*] $cases:tt) => { $( $crate::world::on_each!($kind $cases); )* };
    ($kind:ident [$($case:ident),* $(,)?]) => {
        mod $kind {
            $(
                #[tokio::test]
                async fn $case() {
                    super::$case($crate::world::World::$kind().await).await;
                }
            )*
        }
    };
}
pub(crate) use on_each;
