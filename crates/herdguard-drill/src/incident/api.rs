//! An API with a real capacity, so that a collapse comes from the load and is not scripted.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::chat::{self, Ledger};
use crate::mock::{Reset, accept, listen, speak_http};

/// Warm, it serves 80 calls a second.
const WORKERS: usize = 8;
const WORK: Duration = Duration::from_millis(100);

/// Calls that wait for a worker. More get a 503.
const QUEUE: usize = 600;

/// After a restart the work takes this many times as long, falling as calls fill the caches.
const COLD: f64 = 5.0;
const CALLS_TO_WARM: u32 = 100;

const MAX_BODY: usize = 8 << 20;

/// The connection is reset for any order under this path.
pub const STUCK: &str = "/v1/track/stuck-";

#[derive(Default)]
pub struct State {
    pub down: bool,
    /// The calls to go until it is warm.
    cold: u32,
    /// When each call came, and whether it was for a stuck order or a stuck agent.
    pub arrivals: Vec<(Instant, bool)>,
    pub ledger: Ledger,
}

pub struct Api {
    pub address: SocketAddr,
    pub state: Mutex<State>,
    workers: Semaphore,
    places: Arc<Semaphore>,
}

impl Api {
    /// It runs until the runtime ends.
    pub fn start() -> io::Result<Arc<Self>> {
        let listener = listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let api = Arc::new(Self {
            address: listener.local_addr()?,
            state: Mutex::default(),
            workers: Semaphore::new(WORKERS),
            places: Arc::new(Semaphore::new(WORKERS + QUEUE)),
        });
        let served = Arc::clone(&api);
        tokio::spawn(accept(listener, move |stream| {
            let api = Arc::clone(&served);
            speak_http(stream, move |request| Arc::clone(&api).answer(request))
        }));
        Ok(api)
    }

    pub fn restart(&self) {
        let mut state = self.state.lock();
        (state.down, state.cold) = (false, CALLS_TO_WARM);
    }

    pub fn queued(&self) -> usize {
        QUEUE.saturating_sub(self.places.available_permits())
    }

    async fn answer(
        self: Arc<Self>,
        call: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Reset> {
        let stuck = call.uri().path().starts_with(STUCK);
        let is_chat = call.uri().path() == chat::PATH;
        let body = Limited::new(call.into_body(), MAX_BODY).collect().await;
        let body = body.map_err(|_| Reset)?.to_bytes();
        let prompt = serde_json::from_slice::<Value>(&body).ok().filter(|_| is_chat);
        let down = {
            let mut state = self.state.lock();
            state
                .arrivals
                .push((Instant::now(), stuck || prompt.as_ref().is_some_and(chat::has_tools)));
            state.down
        };
        if stuck {
            return Err(Reset);
        }
        let mut response = Response::new(Full::from("{}"));
        match Arc::clone(&self.places).try_acquire_owned() {
            Ok(place) if !down => {
                // A task of its own, as a server goes on working for a caller that has left.
                let work = tokio::spawn(async move {
                    self.work().await;
                    drop(place);
                    prompt.map(|prompt| self.state.lock().ledger.answer(&prompt, body.len()))
                });
                if let Some(answer) = work.await.map_err(|_| Reset)? {
                    *response.body_mut() = answer.into();
                    let json = HeaderValue::from_static("application/json");
                    response.headers_mut().insert(CONTENT_TYPE, json);
                }
            }
            _ => *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE,
        }
        Ok(response)
    }

    async fn work(&self) {
        let _worker = self.workers.acquire().await;
        let coldness = {
            let mut state = self.state.lock();
            state.cold = state.cold.saturating_sub(1);
            f64::from(state.cold) / f64::from(CALLS_TO_WARM)
        };
        sleep(WORK.mul_f64(1.0 + (COLD - 1.0) * coldness)).await;
    }
}
