//! Chooses the price of each call to one upstream.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use herdguard_core::{Bill, Unpriced};
use http::Uri;

use crate::bill::{BodyEnd, Settled, tokens_of};
use crate::endpoint::{self, Api, Format};
use crate::price::{Catalog, Counts, Prices, ServiceTier, Unit};
use crate::quote::{Pricing, Quote};
use crate::request::Request;
use crate::response::{Report, UsageReader};

/// Quotes and bills the calls to one upstream. Threads share it.
pub struct Meter {
    is_openrouter: bool,
    catalog: Catalog,
}

impl Meter {
    /// `url` is the upstream's, and picks the provider in the table. At a host that the table does
    /// not know, the model's name does, and failing that the wire format.
    ///
    /// This decodes the table, so that no call waits for that.
    pub fn new(url: &str, prices: &Prices) -> Self {
        let url = url.to_ascii_lowercase().replacen(":443/", "/", 1);
        let url = url.strip_suffix(":443").unwrap_or(&url);
        let is_openrouter = url.parse::<Uri>().is_ok_and(|uri| {
            uri.host()
                .is_some_and(|host| host == "openrouter.ai" || host.ends_with(".openrouter.ai"))
        });
        // The table does not know OpenRouter's regional hosts.
        let url = if is_openrouter { "https://openrouter.ai" } else { url };
        let catalog = Catalog::new(url, prices.table.clone(), &prices.models);
        Self { is_openrouter, catalog }
    }

    /// `body` is decoded, and may be only the start of one of this `length`. A body that is not
    /// whole, or not JSON, gets a cautious quote.
    pub fn quote(
        &self,
        format: Format,
        path: &str,
        body: &[u8],
        length: Option<u64>,
        now: SystemTime,
    ) -> Quote {
        let Format(api) = format;
        let mut request = Request::read(api, body, length == Some(body.len() as u64));
        let in_path = || endpoint::model_in_path(api, path);
        let name = match api {
            Api::GenerateContent | Api::EmbedContent | Api::Converse | Api::InvokeModel => {
                in_path().or(request.model.take())
            }
            _ => request.model.take().or_else(in_path),
        };
        let model = self.catalog.model(name.as_deref().unwrap_or_default());
        if self.is_openrouter {
            request.ask_for_usage = None;
            request.input.is_unbounded |= model.name.ends_with(":online");
        }

        // A request for the cheaper tier may be served, and charged, at the standard one.
        let tier = request.tier.filter(|&tier| tier != ServiceTier::Flex).unwrap_or_default();
        let listed = self.catalog.listed(&model, api.provider(), tier, now);
        let rates = model.own.as_deref().or(listed.as_deref());
        let pricing = Pricing {
            rates: rates.unwrap_or(self.catalog.default_rates()),
            // OpenRouter states the cost of each call, whatever its model.
            is_priced: rates.is_some() || (self.is_openrouter && self.catalog.is_in_usd()),
            context_window: listed.as_ref().and_then(|rates| rates.context_window),
        };
        // A body of unknown length is taken to fill the context.
        let length = length.unwrap_or((body.len() as u64).max(pricing.bytes_to_fill_context()));
        Quote::new(api, request, length, Arc::clone(&model), &pricing)
    }

    /// The bill of a 2xx response that has ended.
    pub fn bill(
        &self,
        quote: &Quote,
        reader: UsageReader,
        ending: BodyEnd,
        now: SystemTime,
    ) -> Bill {
        let report = reader.finish();
        let Settled { mut counts, is_estimate } = quote.estimate.settle(&report, ending);
        count_searches(&mut counts, quote, &report);
        let tokens = tokens_of(&counts);
        if !is_estimate && quote.api.has_output() {
            quote.requested.record_output(tokens.output);
        }
        let cost = self.cost(quote, &report, &counts, now);
        Bill {
            cost: cost.unwrap_or_else(|| self.catalog.default_rates().cost(&counts)),
            tokens,
            units: None,
            is_estimate,
            unpriced: cost.is_none().then_some(Unpriced::Model),
        }
    }

    /// `None` if nothing but the default price applies.
    fn cost(
        &self,
        quote: &Quote,
        report: &Report,
        counts: &Counts,
        now: SystemTime,
    ) -> Option<u64> {
        let requested = &quote.requested;
        if let Some(rates) = &requested.own {
            return Some(rates.cost(counts));
        }
        let other_name = report.model.as_deref().filter(|&name| *name != *requested.name);
        let answered = other_name.map(|name| self.catalog.model(name));
        if let Some(rates) = answered.as_ref().and_then(|model| model.own.as_ref()) {
            return Some(rates.cost(counts));
        }

        let usage = &report.usage;
        let tier = usage.tier.unwrap_or(quote.tier);
        let listed = (answered.iter().chain([requested]))
            .find_map(|model| self.catalog.listed(model, quote.api.provider(), tier, now))
            .map(|rates| rates.cost(counts));
        // At another known provider, `cost` may be in any unit.
        let is_believed = self.catalog.is_in_usd()
            && (self.is_openrouter || !self.catalog.knows_host() || listed.is_none());
        match usage.cost.filter(|_| is_believed) {
            Some(fee) if usage.is_byok => Some(fee.saturating_add(usage.upstream_cost.or(listed)?)),
            stated => stated.or(listed),
        }
    }
}

impl fmt::Debug for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Meter").finish_non_exhaustive()
    }
}

fn count_searches(counts: &mut Counts, quote: &Quote, report: &Report) {
    // Before Gemini 3, Google charged for a grounded prompt and not for each query.
    let model = report.model.as_deref().unwrap_or(&quote.model);
    let grounding = match report.grounding_queries {
        2.. if model.contains("gemini-1") || model.contains("gemini-2") => 1,
        queries => queries,
    };
    let asked = u64::from(quote.searches_web).min(counts[Unit::Request]);
    let counted = report.web_search_calls.max(grounding).max(asked);
    counts[Unit::WebSearch] = report.usage.web_searches.unwrap_or(counted);
    counts[Unit::FileSearch] = report.file_search_calls;
}
