//! A caller that speaks HTTP/1.
//!
//! hyper keeps about 20 KiB for a connection. So where a thread has many, each gives that up
//! between its requests and rests as a bare socket.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::Request;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use super::connection::{Caller, Stream, drive};
use super::stream::CallerStream;
use super::worker::Stage;
use crate::dispatch::{self, FirstOnConnection};
use crate::message::sloppy;
use crate::net::alarm::Alarms;
use crate::net::listener::{self, MAX_HEAD};
use crate::net::mending::Mending;

/// Up to this many connections of a thread stay awake, which saves a little CPU on each request.
const MAX_AWAKE: usize = 256;

thread_local! {
    static AWAKE: Cell<usize> = const { Cell::new(0) };
}

struct Awake;

impl Awake {
    fn count() -> Self {
        AWAKE.set(AWAKE.get() + 1);
        Self
    }
}

impl Drop for Awake {
    fn drop(&mut self) {
        AWAKE.set(AWAKE.get() - 1);
    }
}

/// Gives the stream back if the connection is to rest.
pub async fn serve<S: Stream>(
    caller: &Rc<Caller>,
    stream: CallerStream<S>,
) -> Option<CallerStream<S>> {
    let (_awake, alarms) = (Awake::count(), Alarms::default());
    // hyper's only timer here is for a request's head, so it is polled only between requests.
    let (awaits_head, unflushed) = (Arc::clone(&alarms.polled), Arc::clone(&stream.unflushed));
    let head_is_due = Arc::clone(&alarms.started);
    let stream = Mending::new(stream, sloppy::request_line, MAX_HEAD, Arc::clone(&head_is_due));
    // Resting starts the time for a head anew, so a head that trickles in must not cause it.
    let has_served = Cell::new(false);
    let service = service_fn(|mut request: Request<_>| {
        has_served.set(true);
        awaits_head.store(false, Relaxed);
        // A pipelined head was read before it was due.
        head_is_due.store(false, Relaxed);
        if caller.is_new.replace(false) {
            request.extensions_mut().insert(FirstOnConnection);
        }
        dispatch::handle(Rc::clone(caller), request)
    });
    let mut connection = listener::http1(alarms)
        .preserve_header_case(true)
        .title_case_headers(true)
        .auto_date_header(false)
        .allow_multiple_spaces_in_request_line_delimiters(true)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let should_rest = || {
        AWAKE.get() > MAX_AWAKE
            && has_served.get()
            && awaits_head.load(Relaxed)
            && !unflushed.load(Relaxed)
    };
    let pinned = Pin::new(&mut connection);
    if !drive(&caller.worker, pinned, Stage::Closing, |it| it.graceful_shutdown(), should_rest)
        .await
    {
        return None;
    }
    let parts = connection.into_parts()?;
    let (stream, held) = parts.io.into_inner().into_parts();
    Some(stream.put_back(&held).put_back(&parts.read_buf))
}
