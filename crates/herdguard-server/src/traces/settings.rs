//! The standard `OTEL_*` variables. A bad value gives a warning and never an error, as it was often
//! meant for another program. No warning quotes a value that could hold a secret.

use std::ops::RangeInclusive;
use std::time::Duration;

use herdguard_config::{ClientCertificate, TlsConfig};
use http::{HeaderName, HeaderValue};
use opentelemetry::KeyValue;
use opentelemetry_sdk::trace::Sampler;
use percent_encoding::percent_decode_str;
use url::Url;

use super::grpc;

const GRPC_PORT: u16 = 4317;
const HTTP_PORT: u16 = 4318;
const MAX_MILLISECONDS: usize = 3_600_000;
/// The SDK sets the whole queue aside at the start.
const MAX_QUEUE: usize = 65_536;

/// Whom the variables describe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Guard,
    /// Under `herdguard run`. The guard shares its collector, but is not the same service.
    WrappedProgram,
}

pub struct Settings {
    pub endpoint: Url,
    pub is_grpc: bool,
    pub tls: TlsConfig,
    pub timeout: Duration,
    pub sampler: Sampler,
    /// Of two with one key, the later counts.
    pub resource: Vec<KeyValue>,
    pub queue_size: usize,
    pub batch_size: usize,
    pub delay: Duration,
}

struct Variables<'a> {
    env: &'a dyn Fn(&str) -> Option<String>,
    warnings: Vec<String>,
}

impl Settings {
    /// With the warnings. `None` means that traces are off.
    pub fn read(env: &dyn Fn(&str) -> Option<String>, owner: Owner) -> (Option<Self>, Vec<String>) {
        let mut variables = Variables { env, warnings: Vec::new() };
        (variables.settings(owner), variables.warnings)
    }
}

impl Variables<'_> {
    fn settings(&mut self, owner: Owner) -> Option<Settings> {
        if !self.is_asked_for() {
            return None;
        }
        let is_grpc = self.is_grpc();
        let endpoint = self.endpoint(is_grpc)?;
        self.check_headers();
        self.check_compression();
        let queue_size = self.number("OTEL_BSP_MAX_QUEUE_SIZE", 1..=MAX_QUEUE, 2048);
        let batch_size = self.number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 1..=MAX_QUEUE, 512);
        let timeout = self.milliseconds(&self.otlp_name("TIMEOUT"), 10_000);
        Some(Settings {
            endpoint,
            is_grpc,
            tls: self.tls(),
            timeout: timeout.min(self.milliseconds("OTEL_BSP_EXPORT_TIMEOUT", 30_000)),
            sampler: self.sampler(),
            resource: self.resource(owner),
            queue_size,
            batch_size: batch_size.min(queue_size),
            delay: self.milliseconds("OTEL_BSP_SCHEDULE_DELAY", 5000),
        })
    }

    /// An empty value is the same as none.
    fn get(&self, name: &str) -> Option<String> {
        (self.env)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn word(&self, name: &str) -> Option<String> {
        self.get(name).map(|value| value.to_ascii_lowercase())
    }

    /// The exporter's variable for traces if that is set, or else the one for every signal.
    fn otlp_name(&self, suffix: &str) -> String {
        let for_traces = format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}");
        if self.get(&for_traces).is_some() {
            for_traces
        } else {
            format!("OTEL_EXPORTER_OTLP_{suffix}")
        }
    }

    fn unsupported(&mut self, name: &str, value: &str, outcome: &str) {
        self.warnings.push(format!("{name}={} is not supported; {outcome}", value.escape_debug()));
    }

    fn is_asked_for(&mut self) -> bool {
        let disabled = self.word("OTEL_SDK_DISABLED").filter(|word| word != "false");
        if disabled.as_deref() == Some("true") {
            return false;
        }
        let is_on = match self.word("OTEL_TRACES_EXPORTER") {
            Some(list) => {
                let exporters: Vec<_> = list.split(',').map(str::trim).collect();
                for other in exporters.iter().filter(|name| !matches!(**name, "otlp" | "none")) {
                    self.unsupported("OTEL_TRACES_EXPORTER", other, "the guard has only `otlp`");
                }
                exporters.contains(&"otlp") && !exporters.contains(&"none")
            }
            None => self.get(&self.otlp_name("ENDPOINT")).is_some(),
        };
        if let Some(word) = disabled.filter(|_| is_on) {
            self.unsupported("OTEL_SDK_DISABLED", &word, "only `true` turns traces off");
        }
        is_on
    }

    fn is_grpc(&mut self) -> bool {
        let name = self.otlp_name("PROTOCOL");
        match self.word(&name).as_deref() {
            None | Some("http/protobuf") => {}
            Some("grpc") => return true,
            Some(other) => self.unsupported(&name, other, "using `http/protobuf`"),
        }
        false
    }

    fn endpoint(&mut self, is_grpc: bool) -> Option<Url> {
        let (name, port) =
            (self.otlp_name("ENDPOINT"), if is_grpc { GRPC_PORT } else { HTTP_PORT });
        let mut text = self.get(&name).unwrap_or_else(|| format!("http://localhost:{port}"));
        if is_grpc && !text.contains("://") {
            let is_insecure = self.word(&self.otlp_name("INSECURE")).as_deref() == Some("true");
            text.insert_str(0, if is_insecure { "http://" } else { "https://" });
        }
        let url = Url::parse(&text).ok();
        let Some(mut url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            self.warnings.push(format!("{name} is not an http or https URL; traces are off"));
            return None;
        };
        if !url.username().is_empty() || url.password().is_some() {
            let advice = "put it in OTEL_EXPORTER_OTLP_HEADERS";
            self.warnings.push(format!("{name} has a login, which is not sent; {advice}"));
        }
        if !is_grpc && url.port() == Some(GRPC_PORT) {
            let advice = "set OTEL_EXPORTER_OTLP_PROTOCOL=grpc, or use port 4318";
            self.warnings.push(format!("{name} has gRPC's usual port; {advice}"));
        }
        if is_grpc {
            url.set_path(grpc::METHOD);
        } else if !name.contains("TRACES") {
            url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
        }
        Some(url)
    }

    /// A list such as `a=1,b=two%20words`.
    fn pairs(&mut self, name: &str, is_valid: fn(&str, &str) -> bool) -> Vec<(String, String)> {
        let (list, mut pairs) = (self.get(name).unwrap_or_default(), Vec::new());
        for (place, entry) in (1..).zip(list.split(',')).filter(|(_, it)| !it.trim().is_empty()) {
            let decoded =
                |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
            let pair = entry.split_once('=').map(|(key, value)| (decoded(key), decoded(value)));
            match pair.filter(|(key, value)| !key.is_empty() && is_valid(key, value)) {
                Some(pair) => pairs.push(pair),
                None => self.warnings.push(format!(
                    "entry {place} of {name} is not a valid `key=value`; it is left out"
                )),
            }
        }
        pairs
    }

    fn check_headers(&mut self) {
        self.pairs(&self.otlp_name("HEADERS"), |key, value| {
            key.parse::<HeaderName>().is_ok() && value.parse::<HeaderValue>().is_ok()
        });
    }

    fn check_compression(&mut self) {
        let name = self.otlp_name("COMPRESSION");
        if let Some(other) = self.word(&name).filter(|word| word != "gzip" && word != "none") {
            self.unsupported(&name, &other, "it is ignored. Use `gzip` or `none`");
        }
    }

    fn tls(&mut self) -> TlsConfig {
        let names =
            ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"].map(|it| self.otlp_name(it));
        let [ca_file, cert_file, key_file] =
            names.each_ref().map(|it| self.get(it).map(Into::into));
        if cert_file.is_some() != key_file.is_some() {
            self.warnings
                .push(format!("{} and {} need each other; neither is used", names[1], names[2]));
        }
        let client = cert_file.zip(key_file);
        TlsConfig {
            ca_file,
            client: client.map(|(cert_file, key_file)| ClientCertificate { cert_file, key_file }),
        }
    }

    fn number(&mut self, name: &str, range: RangeInclusive<usize>, default: usize) -> usize {
        let Some(text) = self.get(name) else { return default };
        text.parse().ok().filter(|number| range.contains(number)).unwrap_or_else(|| {
            let (least, most) = range.into_inner();
            self.unsupported(name, &text, &format!("using {default}. Give {least} to {most}"));
            default
        })
    }

    fn milliseconds(&mut self, name: &str, default: usize) -> Duration {
        Duration::from_millis(self.number(name, 1..=MAX_MILLISECONDS, default) as u64)
    }

    fn sampler(&mut self) -> Sampler {
        let word = self.word("OTEL_TRACES_SAMPLER").unwrap_or("parentbased_always_on".into());
        let under_parent = |root| Sampler::ParentBased(Box::new(root));
        let within = word.strip_prefix("parentbased_");
        let sampler = match within.unwrap_or(&word) {
            "always_on" => Sampler::AlwaysOn,
            "always_off" => Sampler::AlwaysOff,
            "traceidratio" => Sampler::TraceIdRatioBased(self.ratio()),
            _ => {
                self.unsupported("OTEL_TRACES_SAMPLER", &word, "using `parentbased_always_on`");
                return under_parent(Sampler::AlwaysOn);
            }
        };
        if within.is_some() { under_parent(sampler) } else { sampler }
    }

    fn ratio(&mut self) -> f64 {
        let Some(text) = self.get("OTEL_TRACES_SAMPLER_ARG") else { return 1.0 };
        text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).unwrap_or_else(|| {
            self.unsupported("OTEL_TRACES_SAMPLER_ARG", &text, "using 1. Give 0 to 1");
            1.0
        })
    }

    fn resource(&mut self, owner: Owner) -> Vec<KeyValue> {
        let mut given = self.pairs("OTEL_RESOURCE_ATTRIBUTES", |_, _| true);
        given.extend(self.get("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name)));
        if owner == Owner::WrappedProgram {
            given.retain(|(key, _)| !key.starts_with("service.") || key == "service.namespace");
        }
        let own = [
            ("service.name", "herdguard"),
            ("service.version", env!("CARGO_PKG_VERSION")),
            ("telemetry.sdk.name", "opentelemetry"),
            ("telemetry.sdk.language", "rust"),
        ];
        let own = own.into_iter().map(|(key, value)| KeyValue::new(key, value));
        own.chain(given.into_iter().map(|(key, value)| KeyValue::new(key, value))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` is such as `A=1 B=2`, with no `OTEL_` in front.
    fn read(variables: &str) -> (Option<Settings>, Vec<String>) {
        let env = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| name == format!("OTEL_{key}")).map(|(_, value)| value.to_owned())
        };
        Settings::read(&env, Owner::Guard)
    }

    #[test]
    fn traces_are_off_unless_asked_for() {
        for variables in [
            "",
            "SERVICE_NAME=shop EXPORTER_OTLP_PROTOCOL=grpc",
            "EXPORTER_OTLP_ENDPOINT=",
            "EXPORTER_OTLP_METRICS_ENDPOINT=http://c",
            "EXPORTER_OTLP_ENDPOINT=http://c SDK_DISABLED=TRUE",
            "EXPORTER_OTLP_ENDPOINT=http://c TRACES_EXPORTER=none",
        ] {
            assert!(
                matches!(read(variables), (None, warnings) if warnings.is_empty()),
                "{variables}"
            );
        }
    }

    #[test]
    fn only_the_general_endpoint_has_a_path_added() {
        for (variables, url) in [
            ("TRACES_EXPORTER=otlp", "http://localhost:4318/v1/traces"),
            ("EXPORTER_OTLP_ENDPOINT=https://c/otlp/", "https://c/otlp/v1/traces"),
            ("EXPORTER_OTLP_ENDPOINT=http://c EXPORTER_OTLP_TRACES_ENDPOINT=http://t", "http://t/"),
        ] {
            assert_eq!(read(variables).0.unwrap().endpoint.as_str(), url);
        }
    }

    #[test]
    fn a_grpc_endpoint_needs_no_scheme() {
        for (variables, origin) in [
            ("TRACES_EXPORTER=otlp", "http://localhost:4317"),
            ("EXPORTER_OTLP_ENDPOINT=c:4317", "https://c:4317"),
            ("EXPORTER_OTLP_ENDPOINT=c:4317 EXPORTER_OTLP_INSECURE=true", "http://c:4317"),
        ] {
            let settings = read(&format!("EXPORTER_OTLP_PROTOCOL=grpc {variables}")).0.unwrap();
            assert_eq!(settings.endpoint.as_str(), [origin, grpc::METHOD].concat());
        }
    }

    #[test]
    fn a_bad_value_gets_one_warning_that_names_its_variable_and_no_secret() {
        for (bad, stays_on) in [
            ("TRACES_EXPORTER=zipkin", false),
            ("TRACES_EXPORTER=console,otlp", true),
            ("SDK_DISABLED=1", true),
            ("EXPORTER_OTLP_TRACES_PROTOCOL=http/json", true),
            ("EXPORTER_OTLP_ENDPOINT=hunter2:4318", false),
            ("EXPORTER_OTLP_ENDPOINT=http://u:hunter2@c", true),
            ("EXPORTER_OTLP_ENDPOINT=http://c:4317", true),
            ("EXPORTER_OTLP_HEADERS=a=b,hunter2", true),
            ("EXPORTER_OTLP_COMPRESSION=zstd", true),
            ("EXPORTER_OTLP_CLIENT_KEY=key.pem", true),
            ("EXPORTER_OTLP_TIMEOUT=10s", true),
            ("RESOURCE_ATTRIBUTES==x", true),
            ("TRACES_SAMPLER=xray", true),
            ("TRACES_SAMPLER_ARG=NaN TRACES_SAMPLER=traceidratio", true),
            ("BSP_MAX_QUEUE_SIZE=99999999999", true),
            ("BSP_MAX_EXPORT_BATCH_SIZE=0", true),
            ("BSP_SCHEDULE_DELAY=0", true),
        ] {
            let (settings, warnings) = read(&format!("{bad} EXPORTER_OTLP_ENDPOINT=http://c"));
            assert_eq!((settings.is_some(), warnings.len()), (stays_on, 1), "{bad}: {warnings:?}");
            let name = bad.split('=').next().unwrap();
            assert!(warnings[0].contains(name) && !warnings[0].contains("hunter2"), "{warnings:?}");
        }
    }
}
