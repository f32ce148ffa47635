//! The folder store: restarted, shared, damaged, deleted and unwritable.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use herdguard_config::Location;
use herdguard_core::sync::{CounterRequest, Cursor, Envelope, FactWrite, SyncRequest, When};
use herdguard_runtime::store::{self, Options, Store, StoreError, StoreEvent};
use tempfile::TempDir;

use crate::server::wait_until;
use crate::world::{self, END, try_quota};

const FILE: &str = "herdguard.db";
const LOG: &str = "herdguard.db-wal";

async fn open(folder: &Path, instance: &str) -> Arc<dyn Store> {
    world::open(folder.to_str().unwrap(), instance).await.unwrap()
}

async fn refusal(folder: &Path) -> String {
    world::refusal(folder.to_str().unwrap()).await
}

async fn reserved(store: &dyn Store, ask: CounterRequest) -> u64 {
    try_quota(store, ask).await.unwrap().count.reserved
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// The size and time of the database and its log. To read them would drop this process's locks.
fn written(folder: &Path) -> [(u64, SystemTime); 2] {
    let files = [FILE, LOG].map(|name| fs::metadata(folder.join(name)).unwrap());
    files.map(|file| (file.len(), file.modified().unwrap()))
}

/// A store with ten units reserved, as a clean stop leaves it.
async fn stopped() -> TempDir {
    let folder = TempDir::new().unwrap();
    reserved(&*open(folder.path(), "a").await, lease(0, 0, 10)).await;
    wait_until("it has closed", || !folder.path().join(LOG).exists());
    wait_until("it is free", || fs::File::open(folder.path()).unwrap().try_lock().is_ok());
    folder
}

/// The files of a store that is in use are what `kill -9` leaves.
fn crash_image(folder: &Path) -> TempDir {
    let image = TempDir::new().unwrap();
    for (path, bytes) in contents(folder) {
        fs::write(image.path().join(path.file_name().unwrap()), bytes).unwrap();
    }
    image
}

async fn assert_refused_untouched(folder: &Path, says: &str) {
    let before = contents(folder);
    let why = refusal(folder).await;
    assert!(why.contains(says), "{why}");
    assert!(contents(folder) == before, "changed after: {why}");
}

fn fact(write: FactWrite) -> SyncRequest {
    SyncRequest { facts: vec![write], cursor: Some(Cursor::default()), ..SyncRequest::default() }
}

fn pause() -> SyncRequest {
    fact(Envelope::manual_pause(true, When::ALWAYS))
}

/// A lone guard's lease, which nobody else needs to see.
fn lease(taken: u64, held: u64, want: u64) -> CounterRequest {
    CounterRequest { lasts: Duration::ZERO, ..world::lease(taken, held, want) }
}

async fn lazily(folder: &Path, instance: &str) -> Arc<dyn Store> {
    let options = Options { instance: instance.into(), lazy: true };
    store::open(&Location::Folder(folder.into()), options).await.unwrap()
}

#[tokio::test]
async fn a_crash_keeps_facts_and_wastes_the_lease_and_reading_writes_nothing() {
    let folder = TempDir::new().unwrap();
    let store = open(folder.path(), "a").await;
    reserved(&*store, lease(0, 0, 10)).await;
    store.sync("api", &pause()).await.unwrap();
    let image = crash_image(folder.path());
    let next = open(image.path(), "b").await;
    let before = written(image.path());
    let reply = try_quota(&*next, lease(0, 0, 0)).await.unwrap();
    assert_eq!((reply.count.reserved, reply.held), (10, 0));
    let reply = next.sync("api", &fact(FactWrite::read("other"))).await.unwrap();
    assert_eq!(reply.news.facts.len(), 1);
    assert!(written(image.path()) == before);
}

#[tokio::test]
async fn a_successor_shares_the_folder_while_its_predecessor_drains() {
    let folder = TempDir::new().unwrap();
    let first = open(folder.path(), "a").await;
    reserved(&*first, lease(0, 0, 10)).await;
    first.set_owner(false).await;
    let second = open(folder.path(), "b").await;
    assert!(refusal(folder.path()).await.contains("in use by another process"));
    assert!(second.has_predecessor());
    assert_eq!(reserved(&*second, lease(0, 0, 5)).await, 15);
    assert_eq!(reserved(&*first, lease(12, 0, 0)).await, 17);
    drop(first);
    wait_until("the first has gone", || !second.has_predecessor());
    assert_eq!(reserved(&*second, lease(5, 0, 1)).await, 18);
}

#[tokio::test]
async fn a_folder_that_no_successor_took_can_be_taken_back() {
    let folder = TempDir::new().unwrap();
    let first = open(folder.path(), "a").await;
    first.set_owner(false).await;
    first.set_owner(true).await;
    assert!(!first.has_predecessor());
    assert!(refusal(folder.path()).await.contains("in use by another process"));
}

#[tokio::test]
async fn an_instance_that_opens_it_again_is_not_counted_twice() {
    let folder = stopped().await;
    assert_eq!(reserved(&*open(folder.path(), "a").await, lease(10, 0, 0)).await, 10);
}

#[tokio::test]
async fn a_second_user_is_refused_until_the_first_has_gone() {
    let folder = TempDir::new().unwrap();
    let first = open(folder.path(), "a").await;
    assert!(refusal(folder.path()).await.contains("in use by another process"));
    drop(first);
    open(folder.path(), "b").await;
}

#[tokio::test]
async fn spending_within_a_lease_writes_nothing() {
    let folder = TempDir::new().unwrap();
    let store = open(folder.path(), "a").await;
    reserved(&*store, lease(0, 0, 10)).await;
    let before = written(folder.path());
    reserved(&*store, lease(10, 3, 0)).await;
    assert!(written(folder.path()) == before);
}

#[tokio::test]
async fn a_lazy_store_makes_no_folder_until_it_has_something_to_keep() {
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("data");
    let store = lazily(&folder, "a").await;
    store.sync("api", &fact(FactWrite::read("key"))).await.unwrap();
    assert!(!folder.exists());
    store.sync("api", &fact(FactWrite::new("key", "", END, When::ALWAYS))).await.unwrap();
    assert!(folder.join(FILE).exists());
}

#[tokio::test]
async fn a_lazy_store_runs_from_memory_beside_another_until_something_must_last() {
    let folder = TempDir::new().unwrap();
    let (owner, store) = (open(folder.path(), "a").await, lazily(folder.path(), "b").await);
    store.sync("api", &fact(FactWrite::new("key", "", END, When::ALWAYS))).await.unwrap();
    let read = async |store: &dyn Store| {
        store.sync("api", &fact(FactWrite::read("key"))).await.unwrap().facts[0].fact.is_some()
    };
    assert!(read(&*store).await && !read(&*owner).await);
    assert!(try_quota(&*store, lease(0, 0, 10)).await.is_err());
    assert!(store.sync("api", &pause()).await.is_err());
    drop(owner);
    assert_eq!(world::eventually(&*store, lease(0, 0, 10)).await.granted, 10);
    assert_eq!(store.next_event().await, Some(StoreEvent::Replaced));
}

/// As the first release made it, less the columns' constraints.
const FORMAT_1: &str = "
    PRAGMA application_id = 0x48475244; PRAGMA user_version = 1; PRAGMA journal_mode = WAL;
    CREATE TABLE quotas (upstream, quota, generation, reserved, drift, since, ends, instance, taken);
    CREATE TABLE pauses (upstream, paused, version);
    CREATE TABLE claims (upstream, claim, won_at);
    CREATE TABLE rates (upstream, rate, full_at);
    INSERT INTO quotas VALUES ('api', 'month', 3, 40, 2, 9, 1 << 52, 'old', 38);";

#[tokio::test]
async fn format_1_is_migrated_whole_or_not_at_all() {
    for (sql, says) in [
        ("UPDATE quotas SET reserved = -1", "`reserved` cannot be -1"),
        ("INSERT INTO pauses VALUES ('api', 5, 1)", "`paused` cannot be 5"),
        ("INSERT INTO rates VALUES ('api', 'r', -1)", "`full_at` cannot be -1"),
        ("DROP TABLE claims", "damaged"),
        ("", ""),
    ] {
        let folder = TempDir::new().unwrap();
        let connection = rusqlite::Connection::open(folder.path().join(FILE)).unwrap();
        connection.execute_batch(&format!("{FORMAT_1}{sql}")).unwrap();
        drop(connection);
        if sql.is_empty() {
            let count =
                try_quota(&*open(folder.path(), "a").await, lease(0, 0, 1)).await.unwrap().count;
            assert_eq!((count.reserved, count.drift, count.since), (41, 2, 9));
        } else {
            assert_refused_untouched(folder.path(), says).await;
        }
    }
}

#[tokio::test]
async fn a_newer_foreign_or_senseless_database_is_refused_untouched() {
    for (sql, says) in [
        ("PRAGMA user_version = 3", "newer"),
        ("PRAGMA application_id = 7", "another program"),
        ("UPDATE counters SET state = json_set(state, '$.tally.count.reserved', -1)", "`-1`"),
        ("INSERT INTO facts VALUES ('api', 'key', '', -1, 1, 1, NULL)", "`expires` cannot be -1"),
        ("DROP TABLE spaces", "damaged"),
    ] {
        let folder = stopped().await;
        let connection = rusqlite::Connection::open(folder.path().join(FILE)).unwrap();
        connection.execute_batch(sql).unwrap();
        let in_the_log = crash_image(folder.path());
        drop(connection);
        assert_refused_untouched(folder.path(), says).await;
        assert_refused_untouched(in_the_log.path(), says).await;
    }
}

#[tokio::test]
async fn damaged_files_are_refused_untouched() {
    let folder = stopped().await;
    let sound = fs::read(folder.path().join(FILE)).unwrap();
    let mut scribbled = sound.clone();
    scribbled[4096..8192].fill(0xA5);
    let cut = |length: usize| sound[..length].to_vec();
    for bytes in [vec![b'x'; 9000], cut(0), cut(50), cut(4096), cut(9000), scribbled] {
        fs::write(folder.path().join(FILE), bytes).unwrap();
        assert_refused_untouched(folder.path(), "damaged").await;
    }
    fs::write(folder.path().join(FILE), sound).unwrap();
    fs::write(folder.path().join(LOG), [b'x'; 9000]).unwrap();
    assert_refused_untouched(folder.path(), "damaged").await;
}

#[tokio::test]
async fn deleting_the_store_while_it_is_in_use_loses_no_count() {
    for victim in ["", FILE, LOG] {
        let parent = TempDir::new().unwrap();
        let folder = parent.path().join("data");
        let store = open(&folder, "a").await;
        reserved(&*store, lease(0, 0, 10)).await;
        let victim = folder.join(victim);
        fs::remove_file(&victim).or_else(|_| fs::remove_dir_all(&victim)).unwrap();
        store.sync("another", &SyncRequest::default()).await.unwrap();
        let image = crash_image(&folder);
        assert_eq!(reserved(&*open(image.path(), "b").await, lease(0, 0, 0)).await, 10);
    }
}

#[tokio::test]
async fn a_folder_that_cannot_be_made_is_unavailable_until_it_can() {
    let parent = TempDir::new().unwrap();
    let obstacle = parent.path().join("in-the-way");
    fs::write(&obstacle, "").unwrap();
    let store = open(&obstacle.join("data"), "a").await;
    assert!(matches!(try_quota(&*store, lease(0, 0, 10)).await, Err(StoreError::Unavailable(_))));
    fs::remove_file(obstacle).unwrap();
    assert_eq!(reserved(&*store, lease(0, 0, 5)).await, 5);
}

#[tokio::test]
async fn an_exchange_that_fails_part_way_leaves_nothing_behind() {
    let folder = stopped().await;
    let trap =
        "CREATE TRIGGER trap BEFORE INSERT ON facts BEGIN SELECT RAISE(ABORT, 'no room'); END";
    rusqlite::Connection::open(folder.path().join(FILE)).unwrap().execute_batch(trap).unwrap();
    let store = open(folder.path(), "b").await;
    let ask = SyncRequest { counters: vec![lease(0, 0, 50)], ..pause() };
    assert!(matches!(store.sync("api", &ask).await, Err(StoreError::Unavailable(_))));
    assert_eq!(reserved(&*store, lease(0, 0, 1)).await, 11);
}
