//! The keys of a scenario file. Values stay text, with their lines, until they are checked.

use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

/// The value of one key. The default stands for a key that is absent.
#[derive(Default)]
pub struct Field {
    pub line: Option<u64>,
    /// `None` if nothing follows the key.
    pub text: Option<String>,
}

impl<'de> Deserialize<'de> for Field {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, defined, .. } = Spanned::deserialize(deserializer)?;
        Ok(Self { line: Some(defined.line()), text: value })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Root {
    #[serde(default)]
    pub name: Field,
    #[serde(default)]
    pub description: Field,
    pub duration: Field,
    #[serde(default)]
    pub step: Field,
    #[serde(default)]
    pub instances: Field,
    pub traffic: Traffic,
    pub client: Option<Client>,
    pub api: Api,
    #[serde(default)]
    pub outages: Vec<Outage>,
    #[serde(default)]
    pub disconnects: Vec<Disconnect>,
    #[serde(default)]
    pub loops: Vec<Loop>,
    pub billing: Option<Billing>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Traffic {
    pub rate: Field,
    #[serde(default)]
    pub method: Field,
    #[serde(default)]
    pub path: Field,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Client {
    pub timeout: Field,
    pub attempts: Field,
    pub delay: Field,
    pub base: Field,
    pub cap: Field,
    pub retries_behind_guard: Field,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Api {
    pub latency: Option<Latency>,
    pub capacity: Field,
    #[serde(default)]
    pub queue: Field,
    pub cold_start: Option<ColdStart>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Latency {
    pub min: Field,
    pub max: Field,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ColdStart {
    pub speed: Field,
    pub calls: Field,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outage {
    pub at: Field,
    pub lasts: Field,
    pub fault: Field,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disconnect {
    pub at: Field,
    pub clients: Field,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Loop {
    pub at: Field,
    pub lasts: Field,
    pub fault: Field,
    #[serde(default)]
    pub requests: Field,
    pub pause: Field,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Billing {
    #[serde(default)]
    pub left: Field,
    pub price: Field,
    #[serde(default)]
    pub per: Field,
    #[serde(default)]
    pub currency: Field,
}
