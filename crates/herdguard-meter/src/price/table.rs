//! The genai-prices table. It sums in floats and hides its rates, so they are found by probing.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use genai_prices::{Calculator, PriceCalculation, PriceRequest, Usage, UsageKey as Key};
use xxhash_rust::xxh3::xxh3_128;

use super::rates::{Counts, Rates, ServiceTier, Unit};

/// The day on which the pinned version of genai-prices was published.
const BUILT_IN_DATE: &str = "2026-10-30";

/// No tier starts at a longer prompt than this.
const LONGEST_PROMPT: u64 = 1 << 24;

/// The prices of many providers' models, in USD. A clone is cheap.
#[derive(Clone)]
pub struct PriceTable(Option<Arc<Loaded>>);

struct Loaded {
    calculator: Calculator,
    digest: u128,
    date: String,
}

/// Why a file is not a price table.
#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error("not a genai-prices data file: {}", root_cause(.0))]
    Invalid(genai_prices::Error),
    #[error("the price table has no models")]
    Empty,
}

/// It says where the JSON ends or goes wrong.
fn root_cause<'e>(error: &'e (dyn Error + 'static)) -> &'e (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

impl PriceTable {
    /// Where to download a newer table.
    pub const URL: &str = genai_prices::REMOTE_DATA_URL;

    /// The table in the binary. It is decoded on first use.
    pub fn built_in() -> Self {
        Self(None)
    }

    /// Reads a copy of the file at [`Self::URL`], which does not state its own date.
    pub fn from_json(json: &[u8], date: String) -> Result<Self, TableError> {
        let calculator = Calculator::from_json(json).map_err(TableError::Invalid)?;
        if calculator.providers().all(|provider| provider.models().next().is_none()) {
            return Err(TableError::Empty);
        }
        Ok(Self(Some(Arc::new(Loaded { calculator, digest: xxh3_128(json), date }))))
    }

    /// The date of the prices, as `YYYY-MM-DD`.
    pub fn date(&self) -> &str {
        self.0.as_ref().map_or(BUILT_IN_DATE, |loaded| &loaded.date)
    }

    fn calculator(&self) -> &Calculator {
        match &self.0 {
            Some(loaded) => &loaded.calculator,
            None => Calculator::bundled(),
        }
    }

    /// The table's name for the provider at `url`.
    pub(super) fn provider_at(&self, url: &str) -> Option<String> {
        Some(self.calculator().find_provider(None, Some(url)).ok()??.id().to_owned())
    }

    pub(super) fn rates(
        &self,
        provider: &str,
        model: &str,
        tier: ServiceTier,
        now: SystemTime,
    ) -> Option<Rates> {
        let probe = Probe { calculator: self.calculator(), provider, model, tier, now };
        let unused = probe.price([])?;
        let mut fees = Counts::default();
        fees[Unit::Request] = billionths(unused.total_price * 1e6);
        for (unit, key) in
            [(Unit::WebSearch, Key::WEB_SEARCHES), (Unit::FileSearch, Key::STORAGE_SEARCHES)]
        {
            fees[unit] =
                billionths((probe.price([(key, 1)])?.total_price - unused.total_price) * 1e6);
        }
        let tiers = probe.tier_starts()?.into_iter();
        Some(Rates {
            base: probe.rates(1, fees)?,
            tiers: tiers
                .map(|start| Some((start, probe.rates(start, fees)?)))
                .collect::<Option<_>>()?,
            context_window: self.context_window(&unused),
            max_output: None,
        })
    }

    /// A provider may price a model by another's entry, or leave out its context window.
    fn context_window(&self, found: &PriceCalculation) -> Option<u64> {
        let providers = || self.calculator().providers();
        let own = providers().filter(|provider| provider.id() == found.provider_id);
        let models = own.chain(providers()).flat_map(|provider| provider.models());
        models.filter(|model| model.id() == found.model_id).find_map(|model| model.context_window())
    }
}

impl PartialEq for PriceTable {
    fn eq(&self, other: &Self) -> bool {
        let digest = |table: &Self| table.0.as_ref().map(|loaded| loaded.digest);
        digest(self) == digest(other) && self.date() == other.date()
    }
}

impl fmt::Debug for PriceTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PriceTable").field("date", &self.date()).finish_non_exhaustive()
    }
}

/// Asks the table what made-up calls to one model would cost.
struct Probe<'a> {
    calculator: &'a Calculator,
    provider: &'a str,
    model: &'a str,
    tier: ServiceTier,
    now: SystemTime,
}

impl Probe<'_> {
    fn price(&self, used: impl IntoIterator<Item = (Key, u64)>) -> Option<PriceCalculation> {
        let usage: Usage = used.into_iter().map(|(key, count)| (key, count as f64)).collect();
        let mut request = PriceRequest::new(self.model, &usage)
            .with_provider_id(self.provider)
            .with_timestamp(self.now);
        if let Some(tier) = self.tier.name() {
            request = request.with_price_context("service_tier", tier);
        }
        self.calculator.calculate(&request).ok()
    }

    /// The rates of an input unit and an output unit, for a prompt of `prompt` tokens.
    fn pair(&self, input: Unit, output: Unit, prompt: u64) -> Option<(u64, u64)> {
        let inputs = keys(input).into_iter().chain([Key::INPUT_TOKENS]).map(|key| (key, prompt));
        let outputs = keys(output).into_iter().chain([Key::OUTPUT_TOKENS]).map(|key| (key, 1));
        let price = self.price(inputs.chain(outputs))?;
        let input_rate = billionths(price.input_price * 1e6 / prompt as f64);
        Some((input_rate, billionths(price.output_price * 1e6)))
    }

    fn rates(&self, prompt: u64, mut rates: Counts) -> Option<Counts> {
        for (input, output) in Unit::INPUTS.into_iter().zip(Unit::OUTPUTS.into_iter().cycle()) {
            (rates[input], rates[output]) = self.pair(input, output, prompt)?;
        }
        Some(rates)
    }

    /// The sizes of prompt at which the rates change, each found by bisection.
    fn tier_starts(&self) -> Option<Vec<u64>> {
        const MAX_TIERS: usize = 8;
        let rates_at = |prompt| self.pair(Unit::Input, Unit::Output, prompt);
        // A rate that ends in half a billionth may round either way.
        let same = |a: (u64, u64), b: (u64, u64)| a.0.abs_diff(b.0) <= 1 && a.1 == b.1;
        let last = rates_at(LONGEST_PROMPT)?;
        let mut starts = Vec::new();
        while starts.len() < MAX_TIERS {
            let mut below = starts.last().copied().unwrap_or(1);
            let current = rates_at(below)?;
            if same(current, last) {
                break;
            }
            let mut start = LONGEST_PROMPT;
            while start - below > 1 {
                let middle = below.midpoint(start);
                if same(rates_at(middle)?, current) {
                    below = middle;
                } else {
                    start = middle;
                }
            }
            starts.push(start);
        }
        Some(starts)
    }
}

/// The table's counts overlap. These are the ones that a token is in, besides input or output.
fn keys(unit: Unit) -> Vec<Key> {
    match unit {
        Unit::AudioInput => vec![Key::INPUT_AUDIO_TOKENS],
        Unit::CacheRead => vec![Key::CACHE_READ_TOKENS],
        Unit::AudioCacheRead => {
            vec![Key::CACHE_READ_TOKENS, Key::INPUT_AUDIO_TOKENS, Key::CACHE_AUDIO_READ_TOKENS]
        }
        Unit::CacheWrite => vec![Key::CACHE_WRITE_TOKENS, Key::CACHE_WRITE_5M_TOKENS],
        Unit::CacheWrite1h => vec![Key::CACHE_WRITE_TOKENS, Key::CACHE_WRITE_1H_TOKENS],
        Unit::Reasoning => vec![Key::OUTPUT_REASONING_TOKENS],
        Unit::AudioOutput => vec![Key::OUTPUT_AUDIO_TOKENS],
        Unit::ImageOutput => vec![Key::OUTPUT_IMAGE_TOKENS],
        _ => Vec::new(),
    }
}

/// The cast saturates.
fn billionths(dollars: f64) -> u64 {
    (dollars * 1e9).round() as u64
}
