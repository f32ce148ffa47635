//! A store of any kind under a clock that the test moves.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use herdguard_config::Location;
use herdguard_core::sync::{
    FleetReply, FleetRequest, QuotaReply, QuotaRequest, SyncReply, SyncRequest,
};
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
    Sqlite { store: SqliteStore, _folder: TempDir },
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
        Self { now, kind: Kind::Sqlite { store, _folder: folder } }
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

    pub fn forget(&self) {
        match &self.kind {
            Kind::Memory(store) => store.forget(),
            Kind::Redis(_, server) => server.run("FLUSHALL"),
            Kind::Sqlite { .. } => panic!("SQLite does not forget"),
        }
    }

    pub async fn sync(
        &self,
        who: &str,
        upstream: &str,
        ask: &SyncRequest,
    ) -> Result<SyncReply, StoreError> {
        match &self.kind {
            Kind::Memory(store) => store.handle(who).sync(upstream, ask).await,
            Kind::Sqlite { store, .. } => store.sync(upstream, ask).await,
            Kind::Redis(store, _) => store.handle(who).sync(upstream, ask).await,
        }
    }

    pub async fn ask(&self, who: &str, ask: SyncRequest) -> SyncReply {
        self.sync(who, "api", &ask).await.unwrap()
    }

    pub async fn quota(&self, who: &str, ask: QuotaRequest) -> QuotaReply {
        self.ask(who, of_quota(ask)).await.quotas[0].unwrap()
    }

    pub async fn fleet(&self, who: &str, ask: FleetRequest) -> FleetReply {
        self.ask(who, SyncRequest { fleet: Some(ask), ..SyncRequest::default() })
            .await
            .fleet
            .unwrap()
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

/// Asks for `want` more of a quota of 100.
pub fn lease(taken: u64, held: u64, want: u64) -> QuotaRequest {
    let (id, ceiling) = ("month".into(), Some(100));
    QuotaRequest {
        id,
        start: 7,
        end: END,
        taken,
        held,
        ceiling,
        want,
        least: 1,
        ..QuotaRequest::default()
    }
}

pub fn of_quota(ask: QuotaRequest) -> SyncRequest {
    SyncRequest { quotas: vec![ask], ..SyncRequest::default() }
}

/// One exchange, given up as a guard gives it up.
pub async fn try_quota(store: &dyn Store, ask: QuotaRequest) -> Result<QuotaReply, StoreError> {
    let reply = tokio::time::timeout(store.timeout(), store.sync("api", &of_quota(ask))).await;
    Ok(reply.map_err(|_| StoreError::Unavailable("gave up".into()))??.quotas[0].unwrap())
}

pub async fn eventually(store: &dyn Store, ask: QuotaRequest) -> QuotaReply {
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
