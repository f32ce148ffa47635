//! The samples of one scrape, grouped by metric as the text format requires.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::counters::Durations;

/// A name, without a counter's `_total`, and its help text.
pub type Metric = (&'static str, &'static str);
pub type Labels<'a> = [(&'static str, &'a str)];

#[derive(Debug, Default)]
pub struct Page(BTreeMap<Metric, Vec<Sample>>);

#[derive(Debug)]
struct Sample {
    labels: Vec<(&'static str, String)>,
    value: Value,
}

#[derive(Debug)]
enum Value {
    Counter(u64),
    Sum(f64),
    Gauge(f64),
    Histogram { sum: f64, buckets: Vec<(f64, u64)> },
}

impl Page {
    pub fn counter(&mut self, metric: Metric, labels: &Labels<'_>, count: u64) {
        self.add(metric, labels, Value::Counter(count));
    }

    /// A counter that is not of whole things.
    pub fn sum(&mut self, metric: Metric, labels: &Labels<'_>, sum: f64) {
        self.add(metric, labels, Value::Sum(sum));
    }

    pub fn gauge(&mut self, metric: Metric, labels: &Labels<'_>, value: impl Into<f64>) {
        self.add(metric, labels, Value::Gauge(value.into()));
    }

    pub fn histogram(&mut self, metric: Metric, labels: &Labels<'_>, durations: &Durations) {
        let (sum, buckets) = (durations.seconds(), durations.buckets());
        self.add(metric, labels, Value::Histogram { sum, buckets });
    }

    fn add(&mut self, metric: Metric, labels: &Labels<'_>, value: Value) {
        let labels = labels.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        self.0.entry(metric).or_default().push(Sample { labels, value });
    }

    /// In the 0.0.4 format, which every scraper reads. `promtool` rejects OpenMetrics counters.
    pub fn into_text(self) -> Result<String, fmt::Error> {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for ((name, help), samples) in &self.0 {
            let kind = match samples.first().map(|sample| &sample.value) {
                Some(Value::Counter(_) | Value::Sum(_)) => MetricType::Counter,
                Some(Value::Histogram { .. }) => MetricType::Histogram,
                Some(Value::Gauge(_)) | None => MetricType::Gauge,
            };
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for Sample { labels, value } in samples {
                let mut series = family.encode_family(labels)?;
                match value {
                    Value::Counter(count) => {
                        series.encode_counter::<NoLabelSet, _, u64>(count, None)?;
                    }
                    Value::Sum(sum) => series.encode_counter::<NoLabelSet, _, u64>(sum, None)?,
                    Value::Gauge(value) => series.encode_gauge(value)?,
                    Value::Histogram { sum, buckets } => {
                        // Taken from the buckets, so that it equals `+Inf` while calls go on.
                        let count = buckets.iter().map(|(_, count)| count).sum();
                        series.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)?;
                    }
                }
            }
        }
        Ok(())
    }
}
