//! One upstream's models: their prices, cached, and how much each tends to write.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::rates::{ModelPrice, Rates, ServiceTier};
use super::table::PriceTable;

/// Callers choose the names, so only this many are remembered.
const MAX_MODELS: usize = 512;

/// Rates are probed again in each such period of the clock. Dated and time-of-day prices change
/// on the hour or the half hour, which is always between two periods.
const PERIOD_SECONDS: u64 = 300;

pub(crate) struct Catalog {
    table: Option<PriceTable>,
    /// The table's name for the provider at the upstream's host.
    provider: Option<String>,
    /// The user's prices, by [`plain_name`].
    own: HashMap<String, Arc<Rates>>,
    default: Arc<Rates>,
    models: RwLock<HashMap<Arc<str>, Arc<Model>>>,
}

#[derive(Debug)]
pub(crate) struct Model {
    pub(crate) name: Arc<str>,
    /// The user's price.
    pub(crate) own: Option<Arc<Rates>>,
    listings: [RwLock<Option<Listing>>; ServiceTier::COUNT],
    largest_output: AtomicU64,
    /// Times [`Model::WEIGHT`], so that small outputs still move it. Zero until an answer has come.
    mean_output: AtomicU64,
}

/// What the table said of a model.
#[derive(Debug)]
struct Listing {
    period: u64,
    format_provider: &'static str,
    rates: Option<Arc<Rates>>,
}

impl Catalog {
    pub(crate) fn new(url: &str, table: Option<PriceTable>, own: &[(String, ModelPrice)]) -> Self {
        let entry = |(name, price): &(String, _)| (plain_name(name), Arc::new(Rates::from(price)));
        let mut own: HashMap<_, _> = own.iter().map(entry).collect();
        let default = own.remove("default");
        Self {
            provider: table.as_ref().and_then(|table| table.provider_at(url)),
            table,
            own,
            default: default.unwrap_or_else(|| Arc::new(Rates::from(&ModelPrice::DEFAULT))),
            models: RwLock::default(),
        }
    }

    pub(crate) fn is_in_usd(&self) -> bool {
        self.table.is_some()
    }

    pub(crate) fn knows_host(&self) -> bool {
        self.provider.is_some()
    }

    pub(crate) fn default_rates(&self) -> &Rates {
        &self.default
    }

    pub(crate) fn model(&self, name: &str) -> Arc<Model> {
        if let Some(model) = self.models.read().get(name) {
            return Arc::clone(model);
        }
        let plain = plain_name(name);
        let own = self.own.get(&plain).or_else(|| self.own.get(without_date(&plain)?));
        let model = Model::new(name.into(), own.cloned());

        let mut models = self.models.write();
        if models.len() >= MAX_MODELS {
            // Made-up names get no answers, so they go first.
            models.retain(|_, model| model.largest_output() > 0);
            if models.len() > MAX_MODELS / 2 {
                models.clear();
            }
        }
        Arc::clone(models.entry(Arc::clone(&model.name)).or_insert_with(|| Arc::new(model)))
    }

    /// The table's rates. `format_provider` is the last resort at a host that it does not know.
    pub(crate) fn listed(
        &self,
        model: &Model,
        format_provider: &'static str,
        tier: ServiceTier,
        now: SystemTime,
    ) -> Option<Arc<Rates>> {
        let table = self.table.as_ref()?;
        let period = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / PERIOD_SECONDS;
        let slot = &model.listings[tier as usize];
        if let Some(listing) = &*slot.read()
            && listing.period == period
            && listing.format_provider == format_provider
        {
            return listing.rates.clone();
        }
        let name = plain_name(&model.name);
        let rates_at = |provider| table.rates(provider, &name, tier, now);
        let rates = match &self.provider {
            Some(provider) => rates_at(provider),
            // For `litellm` the table goes by the name, and also reads `anthropic/claude-…`.
            None => rates_at("litellm").or_else(|| rates_at(format_provider)),
        };
        let rates = rates.map(Arc::new);
        *slot.write() = Some(Listing { period, format_provider, rates: rates.clone() });
        rates
    }
}

impl Model {
    /// Each answer moves the mean by one part in this many.
    const WEIGHT: u64 = 8;
    /// What is expected of a model that has not answered yet.
    const FIRST_MEAN: u64 = 1024;

    fn new(name: Arc<str>, own: Option<Arc<Rates>>) -> Self {
        Self {
            name,
            own,
            listings: Default::default(),
            largest_output: AtomicU64::new(0),
            mean_output: AtomicU64::new(0),
        }
    }

    pub(crate) fn largest_output(&self) -> u64 {
        self.largest_output.load(Relaxed)
    }

    pub(crate) fn mean_output(&self) -> u64 {
        match self.mean_output.load(Relaxed) {
            0 => Self::FIRST_MEAN,
            mean => mean / Self::WEIGHT,
        }
    }

    /// Two threads may lose one sample of the mean between them, which does no harm.
    pub(crate) fn record_output(&self, tokens: u64) {
        self.largest_output.fetch_max(tokens, Relaxed);
        let mean = match self.mean_output.load(Relaxed) {
            0 => tokens.saturating_mul(Self::WEIGHT),
            mean => (mean - mean / Self::WEIGHT).saturating_add(tokens),
        };
        self.mean_output.store(mean.max(1), Relaxed);
    }
}

fn plain_name(name: &str) -> String {
    let name = name.to_lowercase();
    name.strip_prefix("models/").map(str::to_owned).unwrap_or(name)
}

fn without_date(name: &str) -> Option<&str> {
    ["-2000-00-00", "-20000000", "@20000000"].into_iter().find_map(|shape| {
        let (stem, suffix) = name.split_at_checked(name.len().checked_sub(shape.len())?)?;
        let fits =
            |(byte, wanted): (u8, u8)| byte == wanted || wanted == b'0' && byte.is_ascii_digit();
        suffix.bytes().zip(shape.bytes()).all(fits).then_some(stem)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn made_up_names_neither_grow_the_cache_nor_push_out_a_real_model() {
        let catalog = Catalog::new("http://localhost", None, &[]);
        catalog.model("real").record_output(50_000);
        for index in 0..10 * MAX_MODELS {
            catalog.model(&format!("made-up-{index}"));
        }
        assert!(catalog.models.read().len() <= MAX_MODELS);
        assert_eq!(catalog.model("real").largest_output(), 50_000);
    }

    #[test]
    fn a_model_is_kept_while_there_is_room_and_answered_ones_are_bounded_too() {
        let catalog = Catalog::new("http://localhost", None, &[]);
        let first = catalog.model("first");
        catalog.model("second");
        assert!(Arc::ptr_eq(&first, &catalog.model("first")));
        for index in 0..3 * MAX_MODELS {
            catalog.model(&format!("real-{index}")).record_output(1);
            assert!(catalog.models.read().len() <= MAX_MODELS);
        }
    }

    #[test]
    fn rates_are_probed_once_in_a_period_and_for_each_tier() {
        let catalog = Catalog::new("https://api.openai.com", Some(PriceTable::built_in()), &[]);
        let model = catalog.model("gpt-4o");
        let at = |tier: &[u8], seconds: u64| {
            let now = UNIX_EPOCH + std::time::Duration::from_secs(1_800_000_000 + seconds);
            catalog.listed(&model, "openai", ServiceTier::parse(tier), now).unwrap()
        };
        let first = at(b"default", 0);
        assert!(Arc::ptr_eq(&first, &at(b"default", PERIOD_SECONDS - 1)));
        assert!(!Arc::ptr_eq(&first, &at(b"fast", 0)));
        assert!(!Arc::ptr_eq(&first, &at(b"default", PERIOD_SECONDS)));
    }

    #[test]
    fn each_answer_moves_the_mean_output_by_an_eighth() {
        let model = Model::new("m".into(), None);
        model.record_output(800);
        model.record_output(0);
        assert_eq!(model.mean_output(), 700);
    }
}
