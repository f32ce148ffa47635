//! Retries inside retries, and the clients that retry without being asked.

use super::module::{Module, Ref};
use super::syntax::Kind;
use super::{Language, fixes};
use crate::finding::{Flaw, Rule};
use crate::policy::Attempts;

const MAX_LAYERS: usize = 5;
/// The SDKs of OpenAI, Anthropic and Stripe retry twice unless told otherwise. Python's `StripeClient`
/// is the exception, and does not retry.
const SDK_RETRIES: f64 = 2.0;
const OPENAI_RESOURCES: &[&str] =
    &[".completions.", ".embeddings.", ".responses.", ".images.", ".audio.", ".moderations."];

const ANTHROPIC_METHODS: &[&str] = &[".messages.create", ".messages.stream", ".messages.new"];

/// One thing that retries `code`.
#[derive(Debug, Clone, Copy)]
pub struct Layer<'a> {
    pub subject: &'static str,
    pub line: usize,
    pub code: Ref<'a>,
    pub attempts: Attempts,
}

/// A client object that retries every call made through it.
pub struct Client<'a> {
    pub variable: &'a str,
    pub layer: Layer<'a>,
}

impl<'a> Module<'a> {
    /// The retries that an SDK makes inside this call.
    pub fn sdk(&self, call: Ref<'a>) -> Option<Layer<'a>> {
        let callee = call.callee();
        if !call.is(Kind::Call) || callee.kid(0).kids.is_empty() {
            return None;
        }
        let chain = || std::iter::successors(Some(callee), |node| node.kids.first());
        let makers = || {
            chain()
                .flat_map(|part| self.values(part).chain([part]))
                .filter(|node| node.is(Kind::Call))
        };
        let made_by = |word| makers().any(|maker| maker.callee().mentions(&[word]));
        // Other SDKs copy these methods, so a client of another class is not this SDK's.
        let may_be = |vendor| {
            let is_class = |maker: Ref| {
                maker.callee().name.starts_with(char::is_uppercase) && !maker.encloses(callee)
            };
            self.says(vendor) && (made_by(vendor) || !makers().any(is_class))
        };
        let (subject, keys): (_, &[&str]) = if callee.mentions(OPENAI_RESOURCES) && may_be("openai")
        {
            ("the OpenAI SDK", &["max_retries", "maxRetries", "WithMaxRetries"])
        } else if callee.mentions(ANTHROPIC_METHODS)
            && may_be("anthropic")
            && !callee.mentions(&["threads"])
        {
            ("the Anthropic SDK", &["max_retries", "maxRetries", "WithMaxRetries"])
        } else if self.says("stripe")
            && (callee.root().text == "stripe" || made_by("stripe"))
            && callee.kid(0).name != "error"
            && !callee.mentions(&["webhook"])
        {
            ("the Stripe SDK", &["max_network_retries", "maxNetworkRetries", "MaxNetworkRetries"])
        } else {
            return None;
        };
        let setting = |node: Ref<'a>| match node.kind {
            Kind::Pair if keys.contains(&node.name) => Some(node.kid(0)),
            Kind::Call | Kind::Assign if keys.contains(&node.kid(0).name) => Some(node.kid(1)),
            _ => None,
        };
        let own = call.all().chain(makers().flat_map(|maker| maker.all())).find_map(setting);
        // A client that is made elsewhere has whatever the file sets, or else the default.
        let standalone = self.language == Language::Python && made_by("stripeclient");
        let global = !standalone && !made_by("openai") && !made_by("anthropic");
        let default = if standalone { 0.0 } else { SDK_RETRIES };
        let through_module = self.language == Language::Python && callee.root().text == "openai";
        let configures = |node: &Ref<'a>| {
            (node.is(Kind::Assign) || node.is(Kind::Call) && !through_module)
                && node.kid(0).mentions(&["openai", "stripe", "anthropic"])
        };
        let anywhere = || {
            self.root
                .all()
                .take_while(|_| self.spend(1))
                .filter(configures)
                .flat_map(|node| node.all())
                .find_map(setting)
        };
        let set = own.or_else(|| global.then(anywhere).flatten());
        let attempts = Attempts::retries(set.map_or(Some(default), |value| self.number(value)));
        Some(Layer { subject, line: call.line, code: call, attempts })
    }
}

pub struct Stacks<'m, 'a> {
    pub module: &'m Module<'a>,
    pub layers: Vec<Layer<'a>>,
    pub clients: Vec<Client<'a>>,
}

fn product(stack: &[Layer]) -> Option<u64> {
    stack.iter().try_fold(1u64, |product, layer| match layer.attempts {
        Attempts::AtMost(count) => Some(product.saturating_mul(count)),
        _ => None,
    })
}

/// A caller has nothing to retry if the function answers every error with a value.
fn swallows_errors(function: Ref) -> bool {
    let last = function.kid(1).kids.last().filter(|last| last.is(Kind::Try));
    last.into_iter().flat_map(|last| last.kids.iter().skip(3)).any(|catch| {
        matches!(catch.kid(0).all().last().map(|types| types.name), Some("" | "Exception"))
            && catch.every(Kind::Throw).next().is_none()
            && !catch.uses(function.name)
    })
}

impl<'a> Stacks<'_, 'a> {
    pub fn flaws(&self) -> Vec<Flaw> {
        let stacks: Vec<_> =
            self.layers.iter().map(|layer| self.under(&[*layer], layer.code, 0)).collect();
        let inner: Vec<_> =
            stacks.iter().flat_map(|stack| stack.iter().skip(1)).map(|layer| layer.line).collect();
        let outermost = |stack: &&Vec<Layer>| matches!(&stack[..], [outer, next, ..] if outer.line == next.line || !inner.contains(&outer.line));
        stacks.iter().filter(outermost).filter_map(|stack| self.flaw(stack)).collect()
    }

    /// The worst stack that continues `above` into `code`.
    fn under(&self, above: &[Layer<'a>], code: Ref<'a>, hops: usize) -> Vec<Layer<'a>> {
        let mut worst = above.to_vec();
        if above.len() >= MAX_LAYERS
            || hops > 2
            || !self.module.spend(code.text.len() / 8 + self.layers.len())
        {
            return worst;
        }
        let mut consider = |stack: Vec<Layer<'a>>| {
            if (stack.len(), product(&stack)) > (worst.len(), product(&worst)) {
                worst = stack;
            }
        };
        let with = |layer: Layer<'a>| [above, &[layer]].concat();
        let is_new = |layer: &&Layer| {
            !above.iter().any(|seen| seen.line == layer.line && seen.subject == layer.subject)
        };
        for layer in self.layers.iter().filter(is_new).filter(|layer| code.encloses(layer.code)) {
            consider(self.under(&with(*layer), layer.code, hops));
        }
        // What a loop calls outside its `try`, such as a new login, is not what it retries.
        let tries: Vec<_> = code.every(Kind::Try).filter(|node| node.kids.len() > 3).collect();
        let is_loop = matches!(code.kind, Kind::While | Kind::Each);
        let attempted = |call: &Ref| {
            let in_handler =
                |node: &Ref| node.kids.iter().skip(3).any(|catch| catch.encloses(call));
            !tries.iter().any(in_handler)
                && (!is_loop
                    || tries.is_empty()
                    || tries.iter().any(|node| node.encloses(call))
                    || self.module.is_http(call))
        };
        let calls = code.every(Kind::Call).take_while(|_| self.module.spend(tries.len() / 8));
        for call in calls.filter(attempted) {
            if let Some(layer) = self.module.sdk(call).or_else(|| self.client(call)) {
                if layer.attempts.retry() {
                    consider(with(layer));
                }
            } else if let Some(helper) = self
                .module
                .helper(call)
                .filter(|helper| !helper.encloses(call) && !swallows_errors(helper))
            {
                consider(self.under(above, helper, hops + 1));
            }
        }
        worst
    }

    fn client(&self, call: Ref<'a>) -> Option<Layer<'a>> {
        let callee = call.callee();
        let through = |client: &&Client| {
            callee.text == client.variable
                || callee.kid(0).text == client.variable && self.module.is_http(call)
        };
        let got = self.module.language != Language::Python
            && callee.root().text == "got"
            && self.module.is_http(call);
        let got = got && !matches!(callee.name, "post" | "patch");
        let by_default = || {
            let retry = call
                .arguments()
                .iter()
                .find_map(|options| self.module.resolve(options).option("retry"));
            let limit = retry.and_then(|retry| {
                retry.option("limit").or(retry.is(Kind::Number).then_some(retry))
            });
            let attempts =
                Attempts::retries(limit.map_or(Some(2.0), |limit| self.module.number(limit)));
            Layer { subject: "got", line: call.line, code: call, attempts }
        };
        self.clients
            .iter()
            .find(through)
            .map(|client| client.layer)
            .or_else(|| got.then(by_default))
    }

    fn flaw(&self, stack: &[Layer]) -> Option<Flaw> {
        let describe = |layer: &Layer| {
            let subject = layer.subject.replace("this ", "the ");
            match layer.attempts {
                Attempts::AtMost(count) => format!("{count} ({subject}, line {})", layer.line),
                Attempts::Endless => format!("no limit ({subject}, line {})", layer.line),
                Attempts::Unknown => format!("some ({subject}, line {})", layer.line),
            }
        };
        let factors = stack.iter().map(describe).collect::<Vec<_>>().join(" × ");
        let attempts = product(stack);
        let message = match attempts {
            Some(total) => format!("one request can become {total} calls: {factors}"),
            None => format!("attempts multiply: {factors}"),
        };
        let fix = fixes::unstack(self.module.language, stack.last()?.subject);
        Some(Flaw {
            attempts,
            ..Flaw::new(Rule::StackedRetries, stack.first()?.line, message, fix)
        })
    }
}
