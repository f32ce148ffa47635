//! Sending spans as OTLP, on the guard's own client.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use herdguard_config::OutboundProxy;
use herdguard_proxy::{Clients, Endpoint};
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, SpanData, SpanExporter,
};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tracing::{info, warn};
use url::{Host, Url};

use super::grpc;
use super::settings::Settings;

const MAX_REPLY: usize = 64 << 10;

/// How spans are faring. The SDK drops them in silence.
#[derive(Debug, Default)]
pub struct Delivery {
    queued: AtomicU64,
    /// From the queue, whether or not they were then delivered.
    taken: AtomicU64,
    delivered: AtomicU64,
    has_overflowed: AtomicBool,
    is_failing: watch::Sender<bool>,
}

impl Delivery {
    pub fn on_queued(&self, spans: u64) {
        if spans > 0 {
            self.queued.fetch_add(spans, Relaxed);
        }
    }

    pub fn undelivered(&self) -> u64 {
        self.queued.load(Relaxed).saturating_sub(self.delivered.load(Relaxed))
    }

    pub async fn until_failing(&self) {
        let _ = self.is_failing.subscribe().wait_for(|&is_failing| is_failing).await;
    }

    fn on_attempt(&self, failure: Option<String>) {
        match (self.is_failing.send_replace(failure.is_some()), failure) {
            (false, Some(why)) => warn!("traces: cannot deliver to the collector: {why}"),
            (true, None) => info!("traces: the collector works again"),
            _ => {}
        }
    }
}

/// Starts the SDK's thread, which makes the batches. The present runtime sends them.
pub fn start(
    settings: Settings,
    proxy: Option<&OutboundProxy>,
) -> Result<(SdkTracerProvider, Arc<Delivery>), String> {
    let Settings { endpoint: url, tls, timeout, queue_size, .. } = &settings;
    let mut clients = Clients::new(proxy.filter(|_| !is_loopback(url)));
    let endpoint = Arc::new(Endpoint::with_tls(url, tls, *timeout, &mut clients)?);
    let delivery = Arc::<Delivery>::default();
    let runtime = Handle::current();
    let client = Client {
        endpoint,
        is_grpc: settings.is_grpc,
        runtime,
        timeout: *timeout,
        delivery: Arc::clone(&delivery),
    };
    // It reads the variables for headers and compression itself. Its errors may quote the URL.
    let otlp = (opentelemetry_otlp::SpanExporter::builder().with_http())
        .with_http_client(client)
        .with_protocol(Protocol::HttpBinary)
        .with_endpoint(url.as_str())
        .with_timeout(*timeout)
        .build()
        .map_err(|_| "the collector's URL cannot be requested")?;
    let exporter =
        Counted { otlp, queue_size: *queue_size as u64, delivery: Arc::clone(&delivery) };
    let batches = (BatchConfigBuilder::default().with_max_queue_size(*queue_size))
        .with_max_export_batch_size(settings.batch_size)
        .with_scheduled_delay(settings.delay);
    let processor = BatchSpanProcessor::builder(exporter).with_batch_config(batches.build());
    let provider = (SdkTracerProvider::builder().with_span_processor(processor.build()))
        .with_sampler(settings.sampler)
        .with_resource(Resource::builder_empty().with_attributes(settings.resource).build());
    Ok((provider.build(), delivery))
}

/// To a proxy, such an address would mean the proxy's own machine.
fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

#[derive(Debug)]
struct Counted {
    otlp: opentelemetry_otlp::SpanExporter,
    queue_size: u64,
    delivery: Arc<Delivery>,
}

impl SpanExporter for Counted {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let (delivery, spans) = (&self.delivery, batch.len() as u64);
        let taken = delivery.taken.fetch_add(spans, Relaxed) + spans;
        let has_overflowed = delivery.queued.load(Relaxed) > taken + self.queue_size;
        if has_overflowed && !delivery.has_overflowed.swap(true, Relaxed) {
            warn!(
                "traces: spans came faster than the collector took them, and some were dropped; \
                 raise OTEL_BSP_MAX_QUEUE_SIZE, or sample fewer with OTEL_TRACES_SAMPLER"
            );
        }
        self.otlp.export(batch).await?;
        delivery.delivered.fetch_add(spans, Relaxed);
        Ok(())
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

struct Client {
    endpoint: Arc<Endpoint>,
    is_grpc: bool,
    runtime: Handle,
    timeout: Duration,
    delivery: Arc<Delivery>,
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Client(..)")
    }
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let endpoint = Arc::clone(&self.endpoint);
        let sending = match self.is_grpc {
            true => self.runtime.spawn(call(endpoint, request, self.timeout)),
            false => self.runtime.spawn(post(endpoint, request, self.timeout)),
        };
        let response = sending.await?;
        self.delivery.on_attempt(match &response {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("it answered {}", response.status().as_u16())),
            Err(why) => Some(why.clone()),
        });
        Ok(response?)
    }
}

async fn post(
    endpoint: Arc<Endpoint>,
    mut request: Request<Bytes>,
    timeout: Duration,
) -> Result<Response<Bytes>, String> {
    let deadline = Instant::now() + timeout;
    if let Some(target) = request.uri().path_and_query().cloned() {
        *request.uri_mut() = target.into();
    }
    let response = endpoint.fetch(request, deadline).await.map_err(|failure| failure.detail())?;
    let (head, body) = response.into_parts();
    let body = timeout_at(deadline, Limited::new(body, MAX_REPLY).collect()).await;
    let body = body.ok().and_then(Result::ok).map(|body| body.to_bytes()).unwrap_or_default();
    Ok(Response::from_parts(head, body))
}

async fn call(
    endpoint: Arc<Endpoint>,
    request: Request<Bytes>,
    timeout: Duration,
) -> Result<Response<Bytes>, String> {
    let exchange = async {
        let response = endpoint.fetch_http2(grpc::frame(request)).await;
        let (mut head, body) = response.map_err(|failure| failure.detail())?.into_parts();
        let body =
            Limited::new(body, MAX_REPLY).collect().await.map_err(|error| error.to_string())?;
        if head.status.is_success() {
            head.status = grpc::status(&head.headers, body.trailers());
        }
        Ok(Response::from_parts(head, Bytes::new()))
    };
    let late = |_| format!("timed out after {timeout:.1?}");
    timeout_at(Instant::now() + timeout, exchange).await.map_err(late)?
}
