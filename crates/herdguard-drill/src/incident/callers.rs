//! The teams' code, bugs and all. The guarded side runs the same code with another base URL.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Request;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::api::STUCK;
use super::chat;

const TIMEOUT: Duration = Duration::from_secs(3);
const RETRIES: usize = 3;
const RETRY_DELAY: Duration = Duration::from_secs(2);

const MAX_TRIES: usize = 5;
const LOOP_DELAY: Duration = Duration::from_millis(110);

/// A job that has given up goes back into the queue.
const REQUEUE: Duration = Duration::from_secs(1);

const TOOL: &str = "read_file";

/// Of the file that the agent reads, which makes about 2,000 tokens.
const LOG_LINES: usize = 200;

enum Outcome {
    Served(Bytes),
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
    client: Client<HttpConnector, Full<Bytes>>,
    pub results: Mutex<Results>,
}

impl Callers {
    pub fn new(base: String) -> Arc<Self> {
        let client = Client::builder(TokioExecutor::new()).build_http();
        Arc::new(Self { base, client, results: Mutex::default() })
    }

    /// A GET, or with a body a POST.
    async fn call(&self, path: &str, body: Option<&Value>) -> Outcome {
        let call = async {
            let url = format!("{}{path}", self.base);
            let request = match body {
                Some(body) => (Request::post(url).header(CONTENT_TYPE, "application/json"))
                    .body(body.to_string().into()),
                None => Request::get(url).body(Full::default()),
            };
            let response = self.client.request(request.ok()?).await.ok()?;
            let status = response.status();
            response.into_body().collect().await.ok().map(|body| (status, body.to_bytes()))
        };
        match timeout(TIMEOUT, call).await {
            Ok(Some((status, body))) if status.is_success() => Outcome::Served(body),
            Ok(Some(_)) => Outcome::BadStatus,
            _ => Outcome::NetworkError,
        }
    }

    /// An ordinary request, with fixed retries.
    pub async fn request(self: Arc<Self>, order: u64, is_chat: bool) {
        let (path, body) = if is_chat {
            (chat::PATH.to_owned(), Some(prompt(&format!("Where is order {order}?"))))
        } else {
            (format!("/v1/track/{order}"), None)
        };
        for attempt in 0..=RETRIES {
            if attempt > 0 {
                sleep(RETRY_DELAY).await;
            }
            let sent = Instant::now();
            let outcome = self.call(&path, body.as_ref()).await;
            let mut results = self.results.lock();
            match outcome {
                Outcome::Served(_) => return results.served.push(Instant::now()),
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
                match self.call(&format!("{STUCK}{order}"), None).await {
                    Outcome::Served(_) => return,
                    Outcome::BadStatus => tries += 1,
                    Outcome::NetworkError => tries = 0,
                }
                sleep(LOOP_DELAY).await;
            }
            sleep(REQUEUE).await;
        }
    }

    /// An agent with no limit on its steps. It runs each tool that the model asks for, and sends
    /// the whole conversation back.
    pub async fn agent(self: Arc<Self>) {
        let mut request = prompt("Find out why the build fails.");
        request["tools"] = json!([{"type": "function", "function": {"name": TOOL}}]);
        let log = "warning: the lock file is out of date.\n".repeat(LOG_LINES);
        loop {
            let Outcome::Served(answer) = self.call(chat::PATH, Some(&request)).await else {
                sleep(REQUEUE).await;
                continue;
            };
            let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
            let message = &answer["choices"][0]["message"];
            let (Some(id), Some(history)) =
                (message["tool_calls"][0]["id"].as_str(), request["messages"].as_array_mut())
            else {
                return;
            };
            history.push(message.clone());
            history.push(json!({"role": "tool", "tool_call_id": id, "content": log}));
        }
    }
}

fn prompt(text: &str) -> Value {
    json!({"model": chat::MODEL, "max_tokens": 1024, "messages": [{"role": "user", "content": text}]})
}
