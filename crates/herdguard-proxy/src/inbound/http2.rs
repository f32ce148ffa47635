//! A caller that speaks HTTP/2.

use std::pin::pin;
use std::rc::Rc;

use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};

use super::connection::{Caller, Stream, drive};
use super::watched::Watched;
use crate::dispatch;
use crate::net::Local;
use crate::net::listener::{HEAD_TIMEOUT, MAX_HEAD};

const MAX_STREAMS: u32 = 1024;

/// The connection's window covers all of its streams', so an unread body holds no other up.
const STREAM_WINDOW: u32 = 128 * 1024;

pub async fn serve(caller: Rc<Caller>, stream: impl Stream) {
    let service = service_fn(|request| {
        let stall_timeout = caller.worker.settings().longest_idle;
        let response = Box::pin(dispatch::handle(Rc::clone(&caller), request));
        async move { response.await.map(|it| it.map(|body| Watched::new(body, stall_timeout))) }
    });
    let connection = Builder::new(Local)
        .timer(TokioTimer::new())
        .keep_alive_interval(HEAD_TIMEOUT)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW)
        .max_header_list_size(MAX_HEAD as u32)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service);
    drive(&caller.worker, pin!(connection), |it| it.graceful_shutdown(), || false).await;
}
