use std::io;

use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use tokio::time::timeout_at;

use super::*;

type Source = Channel<Bytes, io::Error>;

const READ_AHEAD_TIME: Duration = Duration::from_millis(100);

/// A body that begins with `start`, and whose caller then pauses.
async fn paused(start: &str, limit: u64) -> (Sender<Bytes, io::Error>, Upload<Source>) {
    let (mut caller, source) = Source::new(16);
    caller.send_data(Bytes::from(start.to_owned())).await.unwrap();
    let (upload, identity) =
        Upload::read(source, limit, READ_AHEAD_TIME, Replay::Streams).await.unwrap();
    assert_eq!(identity, None);
    (caller, upload)
}

async fn prompt(chunks: &[&[u8]], limit: u64) -> (Upload<Source>, Option<Bytes>) {
    let (mut caller, source) = Source::new(16);
    for chunk in chunks {
        caller.send_data(Bytes::copy_from_slice(chunk)).await.unwrap();
    }
    drop(caller);
    Upload::read(source, limit, READ_AHEAD_TIME, Replay::Streams).await.unwrap()
}

async fn next(body: &mut Outgoing<Source>) -> Bytes {
    body.frame().await.unwrap().unwrap().into_data().unwrap()
}

async fn all(body: Outgoing<Source>) -> Bytes {
    body.collect().await.unwrap().to_bytes()
}

#[tokio::test(start_paused = true)]
async fn a_prompt_body_is_identified_and_sent_the_same_twice() {
    let (mut upload, identity) = prompt(&[b"ab", b"cd"], 4).await;
    assert_eq!(identity.unwrap(), "abcd");
    assert_eq!(all(upload.body()).await, "abcd");
    assert!(upload.is_replayable(false));
    assert_eq!(all(upload.body()).await, "abcd");
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_needed_whole_is_awaited_through_a_pause_and_fails_if_it_stalls() {
    let wait = Duration::from_secs(60);
    let whole = ReadAhead { wait, until: Until::Whole { longest_silence: wait * 10 }, bytes: 99 };
    for (pause, expected) in [(wait * 9, Some("abcd")), (wait * 12, None)] {
        let (mut caller, source) = Source::new(16);
        tokio::spawn(async move {
            caller.send_data("ab".into()).await.unwrap();
            tokio::time::sleep(pause).await;
            caller.send_data("cd".into()).await
        });
        let read = Upload::read(source, 4, whole, Replay::Streams).await;
        assert_eq!(read.ok().map(|(upload, _)| upload.start()), expected.map(Bytes::from));
    }
}

#[tokio::test(start_paused = true)]
async fn one_byte_over_the_limit_is_sent_whole_and_once() {
    let (mut upload, _) = prompt(&[b"ab", b"cde"], 4).await;
    assert_eq!(all(upload.body()).await, "abcde");
    assert!(!upload.is_replayable(false));
    assert!(upload.is_replayable(true));
}

#[tokio::test(start_paused = true)]
async fn a_long_body_has_one_identity_however_it_is_split() {
    let long: Vec<u8> = (0..200_000).map(|n| n as u8).collect();
    let (mut upload, first) = prompt(&[&long[..70_000], &long[70_000..]], 0).await;
    let (_, second) = prompt(&[&long[..65_536], &long[65_536..]], 0).await;
    assert!(first.is_some() && first == second);
    assert!(upload.is_replayable(true));
    assert_eq!(all(upload.body()).await, long);
    assert!(!upload.is_replayable(true));
}

#[tokio::test(start_paused = true)]
async fn a_retry_in_mid_stream_gets_the_start_again_and_then_the_rest() {
    let (mut caller, mut upload) = paused("ab", 100).await;
    let mut first = upload.body();
    assert_eq!(next(&mut first).await, "ab");
    caller.send_data("cd".into()).await.unwrap();
    assert_eq!(next(&mut first).await, "cd");

    upload.detach();
    caller.send_data("ef".into()).await.unwrap();
    drop(caller);
    assert!(timeout_at(Instant::now() + READ_AHEAD_TIME, first.frame()).await.is_err());
    assert_eq!(all(upload.body()).await, "abcdef");
    assert_eq!(all(upload.body()).await, "abcdef");
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_outgrows_the_limit_loses_no_byte() {
    let (mut caller, mut upload) = paused("ab", 3).await;
    for chunk in ["cd", "ef"] {
        caller.send_data(chunk.into()).await.unwrap();
    }
    drop(caller);
    assert_eq!(all(upload.body()).await, "abcdef");
    assert!(!upload.is_replayable(false));
}

#[tokio::test(start_paused = true)]
async fn trailers_are_sent_again() {
    let (mut caller, mut upload) = paused("ab", 100).await;
    let trailers = HeaderMap::from_iter([("digest".parse().unwrap(), 1.into())]);
    caller.send_trailers(trailers.clone()).await.unwrap();
    for _ in 0..2 {
        let sent = upload.body().collect().await.unwrap();
        assert_eq!(sent.trailers(), Some(&trailers));
        assert_eq!(sent.to_bytes(), "ab");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_off_is_never_passed_as_whole() {
    let (caller, mut upload) = paused("ab", 100).await;
    caller.abort(io::Error::other("gone"));
    assert!(upload.body().collect().await.is_err());
    assert!(upload.is_broken());
    assert!(!upload.is_replayable(false));
}

#[tokio::test(start_paused = true)]
async fn where_only_whole_bodies_are_kept_a_stream_is_sent_once() {
    let (mut caller, source) = Source::new(16);
    caller.send_data("ab".into()).await.unwrap();
    let (mut upload, _) =
        Upload::read(source, 100, READ_AHEAD_TIME, Replay::WholeOnly).await.unwrap();
    assert!(!upload.is_replayable(true));
    caller.send_data("cd".into()).await.unwrap();
    drop(caller);
    assert_eq!(all(upload.body()).await, "abcd");
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_known_length_has_arrived_with_its_last_byte() {
    let source = http_body_util::Full::new(Bytes::from("abc"));
    let buffer = ReplayBuffer::new(source, Some(3), Bytes::new(), Allowance::default(), None);
    let buffer = Arc::new(Mutex::new(buffer));
    assert_ne!(buffer.lock().arrival(), Arrival::Complete);
    Outgoing::streamed(Arc::clone(&buffer), UploadProgress::new()).frame().await.unwrap().unwrap();
    assert_eq!(buffer.lock().arrival(), Arrival::Complete);
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_known_length_keeps_its_trailers() {
    let trailers = HeaderMap::from_iter([("digest".parse().unwrap(), 1.into())]);
    let late = Box::pin(async {
        tokio::time::sleep(READ_AHEAD_TIME * 2).await;
        Some(Ok(trailers.clone()))
    });
    let source = String::from("abcd").with_trailers(late);
    let (mut upload, _) =
        Upload::read(source, 100, READ_AHEAD_TIME, Replay::Streams).await.unwrap();
    assert!(upload.progress().is_some());
    assert_eq!(upload.body().collect().await.unwrap().trailers(), Some(&trailers));
}
