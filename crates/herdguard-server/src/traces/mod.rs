//! OpenTelemetry traces: a span for each call, and one under it for each attempt.
//!
//! A call keeps a `record` of its attempts. When it ends, `spans` puts that into the SDK's bounded
//! queue, and `export` sends batches from there. So a call never waits for the collector.

mod export;
mod grpc;
mod record;
mod settings;
mod spans;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use herdguard_config::{Config, process_env};
use herdguard_core::{Event, EventKind};
use herdguard_runtime::driver::{CachedAnswer, Context, Observer};
use opentelemetry::InstrumentationScope;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use self::export::Delivery;
use self::record::Record;
use self::settings::{Owner, Settings};
use self::spans::{Base, Spans};

/// How long a stop waits for the last spans to leave, and how long if the collector is failing.
const FLUSH_TIME: Duration = Duration::from_secs(1);
const FAILING_FLUSH_TIME: Duration = Duration::from_millis(200);

pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    delivery: Arc<Delivery>,
    /// By upstream, for those that have one URL.
    bases: ArcSwap<HashMap<String, Base>>,
}

impl Traces {
    /// `None` unless the environment asks for traces. It must be called on the main thread's runtime.
    pub fn open(config: &Config, is_embedded: bool) -> Option<Arc<Self>> {
        let owner = match (is_embedded, config.forwarding.is_private) {
            (false, _) => Owner::Guard,
            (true, true) => Owner::WrappedProgram,
            // The calls of a demo or a drill are not real.
            (true, false) => return None,
        };
        let (settings, warnings) = Settings::read(&process_env, owner);
        warnings.iter().for_each(|warning| warn!("traces: {warning}"));
        let settings = settings?;
        let origin = settings.endpoint.origin().ascii_serialization();
        let started = export::start(settings, config.forwarding.proxy.as_ref());
        let (provider, delivery) =
            started.inspect_err(|why| warn!("traces: {why}; traces are off")).ok()?;
        info!("traces: sending to {origin}");
        let scope =
            InstrumentationScope::builder("herdguard").with_version(env!("CARGO_PKG_VERSION"));
        let tracer = provider.tracer_with_scope(scope.build());
        Some(Arc::new(Self { provider, tracer, delivery, bases: ArcSwap::default() }))
    }

    pub fn configure(&self, config: &Config) {
        let with_url = config.upstreams.iter().filter(|upstream| upstream.hosts.is_none());
        self.bases.store(Arc::new(with_url.map(|it| (it.name.clone(), Base::of(it))).collect()));
    }

    pub async fn stop(&self) {
        let provider = self.provider.clone();
        let give_up = async {
            self.delivery.until_failing().await;
            tokio::time::sleep(FAILING_FLUSH_TIME).await;
        };
        tokio::select! {
            _ = spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIME)) => {}
            () = give_up => {}
        }
        if let lost @ 1.. = self.delivery.undelivered() {
            warn!("traces: {lost} spans in all did not reach the collector");
        }
    }

    /// `make` gives the number of spans that it has ended.
    fn add_spans(&self, context: &Context<'_>, make: impl FnOnce(Spans<'_>) -> u64) {
        let Some(subject) = context.subject else { return };
        let bases = self.bases.load();
        let base = bases.get(context.upstream);
        self.delivery.on_queued(make(Spans { tracer: &self.tracer, context, subject, base }));
    }
}

impl Observer for Traces {
    fn observe(&self, events: &[Event], context: &Context<'_>) {
        let Some(record) = context.subject.and_then(|it| it.attachment::<Mutex<Record>>()) else {
            return;
        };
        let mut record = record.lock();
        for event in events {
            record.observe(event);
            if let EventKind::CallEnded { end, took, .. } = event.kind {
                self.add_spans(context, |spans| spans.of_call(&record, event, end, took));
            }
        }
    }

    fn on_cached(&self, answer: &CachedAnswer, context: &Context<'_>) {
        self.add_spans(context, |spans| spans.of_cached(answer));
    }
}

impl Drop for Traces {
    /// After a stop that was cut short, the SDK's own drop would wait 5 s for the collector.
    fn drop(&mut self) {
        let _ = self.provider.shutdown_with_timeout(Duration::ZERO);
    }
}
