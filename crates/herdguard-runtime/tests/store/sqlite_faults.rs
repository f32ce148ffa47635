//! The folder store: restarted, shared, damaged, deleted and unwritable.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use herdguard_config::Location;
use herdguard_core::sync::{BurstRequest, QuotaRequest, SyncRequest};
use herdguard_runtime::store::{self, Options, Store, StoreError};
use tempfile::TempDir;

use crate::server::wait_until;
use crate::world::{self, lease, try_quota};

const FILE: &str = "herdguard.db";
const LOG: &str = "herdguard.db-wal";

async fn open(folder: &Path, instance: &str) -> Arc<dyn Store> {
    world::open(folder.to_str().unwrap(), instance).await.unwrap()
}

async fn refusal(folder: &Path) -> String {
    world::refusal(folder.to_str().unwrap()).await
}

async fn reserved(store: &dyn Store, ask: QuotaRequest) -> u64 {
    try_quota(store, ask).await.unwrap().counter.reserved
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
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

#[tokio::test]
async fn a_crash_keeps_the_pause_and_wastes_the_lease() {
    let folder = TempDir::new().unwrap();
    let store = open(folder.path(), "a").await;
    reserved(&*store, lease(0, 0, 10)).await;
    store
        .sync("api", &SyncRequest { set_pause: Some(true), ..SyncRequest::default() })
        .await
        .unwrap();
    let image = crash_image(folder.path());
    let next = open(image.path(), "b").await;
    let reply = try_quota(&*next, lease(0, 0, 0)).await.unwrap();
    assert_eq!((reply.counter.reserved, reply.held), (10, 0));
    assert!(next.sync("api", &SyncRequest::default()).await.unwrap().pause.paused);
}

#[tokio::test]
async fn a_crash_keeps_a_rate_and_reading_one_writes_nothing() {
    let hour = Duration::from_secs(3600);
    let meter = |refill| SyncRequest {
        bursts: vec![BurstRequest { id: "r".into(), refill, longest: hour * 2 }],
        ..SyncRequest::default()
    };
    let folder = TempDir::new().unwrap();
    let store = open(folder.path(), "a").await;
    store.sync("api", &meter(Some(hour))).await.unwrap();
    let image = crash_image(folder.path());
    let next = open(image.path(), "b").await;
    let before = contents(image.path());
    let left = next.sync("api", &meter(None)).await.unwrap().bursts[0];
    assert!((hour / 2..hour * 3 / 2).contains(&left), "{left:?}");
    assert_eq!(next.sync("other", &meter(None)).await.unwrap().bursts, [Duration::ZERO]);
    assert!(contents(image.path()) == before);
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
    let before = contents(folder.path());
    reserved(&*store, lease(10, 3, 0)).await;
    assert!(contents(folder.path()) == before);
}

#[tokio::test]
async fn a_lazy_store_makes_no_folder_until_it_has_something_to_keep() {
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("data");
    let location = Location::Folder(folder.clone());
    let lazily = || store::open(&location, Options { instance: "a".into(), lazy: true });
    let (store, idle) = (lazily().await.unwrap(), lazily().await.unwrap());
    store.sync("api", &SyncRequest::default()).await.unwrap();
    assert!(!folder.exists());
    reserved(&*store, lease(0, 0, 10)).await;
    assert!(matches!(lazily().await, Err(StoreError::Refused(_))));
    idle.sync("api", &SyncRequest::default()).await.unwrap();
}

#[tokio::test]
async fn a_newer_foreign_or_senseless_database_is_refused_untouched() {
    for (sql, says) in [
        ("PRAGMA user_version = 2", "newer"),
        ("PRAGMA application_id = 7", "another program"),
        ("UPDATE quotas SET reserved = -1", "`reserved` cannot be -1"),
        ("UPDATE pauses SET paused = 5", "`paused` cannot be 5"),
        ("INSERT INTO rates VALUES ('api', 'r', -1)", "`full_at` cannot be -1"),
        ("DROP TABLE claims", "damaged"),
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
async fn a_failed_commit_leaves_nothing_behind_in_memory() {
    let folder = stopped().await;
    let trap = "CREATE TRIGGER trap BEFORE INSERT ON pauses WHEN NEW.paused
                BEGIN SELECT RAISE(ABORT, 'no room'); END";
    rusqlite::Connection::open(folder.path().join(FILE)).unwrap().execute_batch(trap).unwrap();
    let store = open(folder.path(), "b").await;
    let ask = SyncRequest { set_pause: Some(true), ..world::of_quota(lease(0, 0, 50)) };
    assert!(matches!(store.sync("api", &ask).await, Err(StoreError::Unavailable(_))));
    assert!(!store.sync("api", &SyncRequest::default()).await.unwrap().pause.paused);
    assert_eq!(reserved(&*store, lease(0, 0, 1)).await, 11);
}
