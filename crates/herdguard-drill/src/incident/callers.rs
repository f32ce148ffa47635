//! The two teams' code, bugs and all. The guarded side runs the same code with another base URL.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::api::STUCK;

const TIMEOUT: Duration = Duration::from_secs(3);
const RETRIES: usize = 3;
const RETRY_DELAY: Duration = Duration::from_secs(2);

const MAX_TRIES: usize = 5;
const LOOP_DELAY: Duration = Duration::from_millis(110);

/// A job that has given up goes back into the queue.
const REQUEUE: Duration = Duration::from_secs(1);

enum Outcome {
    Served,
    BadStatus,
    NetworkError,
}

#[derive(Default)]
pub struct Results {
    pub requests: usize,
    pub served: Vec<Instant>,
    pub failed: usize,
    /// When the latest attempt that failed was sent.
    pub last_trouble: Option<Instant>,
}

pub struct Callers {
    base: String,
    client: Client<HttpConnector, Empty<Bytes>>,
    pub results: Mutex<Results>,
}

impl Callers {
    pub fn new(base: String) -> Arc<Self> {
        let client = Client::builder(TokioExecutor::new()).build_http();
        Arc::new(Self { base, client, results: Mutex::default() })
    }

    async fn get(&self, path: &str) -> Outcome {
        let call = async {
            let request = Request::get(format!("{}{path}", self.base)).body(Empty::new()).ok()?;
            let response = self.client.request(request).await.ok()?;
            let status = response.status();
            response.into_body().collect().await.ok().map(|_| status)
        };
        match timeout(TIMEOUT, call).await {
            Ok(Some(status)) if status.is_success() => Outcome::Served,
            Ok(Some(_)) => Outcome::BadStatus,
            _ => Outcome::NetworkError,
        }
    }

    /// An ordinary request, with fixed retries.
    pub async fn request(self: Arc<Self>, order: u64) {
        for attempt in 0..=RETRIES {
            if attempt > 0 {
                sleep(RETRY_DELAY).await;
            }
            let sent = Instant::now();
            let outcome = self.get(&format!("/v1/track/{order}")).await;
            let mut results = self.results.lock();
            match outcome {
                Outcome::Served => return results.served.push(Instant::now()),
                _ => results.last_trouble = results.last_trouble.max(Some(sent)),
            }
        }
        self.results.lock().failed += 1;
    }

    /// A loop whose counter is set to 0 on a network error.
    pub async fn stuck_order(self: Arc<Self>, order: u64) {
        loop {
            let mut tries = 0;
            while tries < MAX_TRIES {
                match self.get(&format!("{STUCK}{order}")).await {
                    Outcome::Served => return,
                    Outcome::BadStatus => tries += 1,
                    Outcome::NetworkError => tries = 0,
                }
                sleep(LOOP_DELAY).await;
            }
            sleep(REQUEUE).await;
        }
    }
}
