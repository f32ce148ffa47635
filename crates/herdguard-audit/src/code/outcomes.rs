//! How a call can end, and which way a condition goes for each ending.

use super::module::{Module, Ref};
use super::syntax::Kind;
use super::verdicts::Asked;
use crate::text::{has, words};

/// A set of the ways in which a call can end.
pub type Outcomes = u16;

pub const SUCCESS: Outcomes = 1;
const BAD_REQUEST: Outcomes = 2;
pub const NOT_FOUND: Outcomes = 4;
pub const THROTTLED: Outcomes = 8;
const SERVER_ERROR: Outcomes = 16;
const UNAVAILABLE: Outcomes = 32;
/// No answer at all.
pub const NETWORK: Outcomes = 64;
const BAD_GATEWAY: Outcomes = 128;
const GATEWAY_TIMEOUT: Outcomes = 256;
/// 401 or 403.
pub const DENIED: Outcomes = 512;
/// A failing status that has no outcome of its own, such as 409.
pub const OTHER_STATUS: Outcomes = 1024;
pub const GATEWAY: Outcomes = BAD_GATEWAY | GATEWAY_TIMEOUT;
pub const CLIENT: Outcomes = BAD_REQUEST | NOT_FOUND;
pub const SERVER: Outcomes = SERVER_ERROR | UNAVAILABLE | GATEWAY;
pub const BAD_STATUS: Outcomes = CLIENT | THROTTLED | SERVER | DENIED | OTHER_STATUS;
pub const ANY: Outcomes = SUCCESS | BAD_STATUS | NETWORK;

const STATUSES: [(Outcomes, f64, &str); 8] = [
    (SUCCESS, 200.0, "ok"),
    (BAD_REQUEST, 400.0, "badrequest"),
    (NOT_FOUND, 404.0, "notfound"),
    (THROTTLED, 429.0, "toomanyrequests"),
    (SERVER_ERROR, 500.0, "internalservererror"),
    (BAD_GATEWAY, 502.0, "badgateway"),
    (UNAVAILABLE, 503.0, "serviceunavailable"),
    (GATEWAY_TIMEOUT, 504.0, "gatewaytimeout"),
];
/// Words with which an API says in a message, a code or a class that it is throttling.
const THROTTLING: &[&str] = &[
    "rate limit",
    "ratelimit",
    "rate_limit",
    "rate-limit",
    "too many",
    "toomany",
    "throttl",
    "429",
];
const RARE_STATUSES: [f64; 12] =
    [402.0, 408.0, 409.0, 412.0, 418.0, 419.0, 420.0, 423.0, 425.0, 430.0, 520.0, 529.0];
const OTHER_STATUSES: [(f64, &str); 8] = [
    (409.0, "conflict"),
    (201.0, "created"),
    (202.0, "accepted"),
    (204.0, "nocontent"),
    (300.0, "multiplechoices"),
    (401.0, "unauthorized"),
    (403.0, "forbidden"),
    (408.0, "requesttimeout"),
];

/// The outcomes for which a condition can hold, and those for which it can fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Split {
    pub yes: Outcomes,
    pub no: Outcomes,
}

impl Split {
    pub const UNKNOWN: Self = Self { yes: ANY, no: ANY };
    /// A test for some failures, though not known which.
    pub const SOME_FAILURE: Self = Self { yes: ANY & !SUCCESS, no: ANY };

    fn exactly(yes: Outcomes) -> Self {
        Self { yes, no: ANY & !yes }
    }

    fn flipped(self, flip: bool) -> Self {
        if flip { Self { yes: self.no, no: self.yes } } else { self }
    }

    fn by_status(holds: impl Fn(f64) -> bool) -> Self {
        let yes =
            STATUSES.iter().filter(|status| holds(status.1)).fold(0, |set, status| set | status.0);
        let no = ANY & !yes & !(DENIED | OTHER_STATUS);
        let no = if no == NETWORK { 0 } else { no };
        // With no answer there is no status, so a test for one particular status fails.
        // Gateway errors are not counted, so that listing every 5xx is still particular.
        let yes = if (yes & !GATEWAY).count_ones() > 3 { yes | NETWORK } else { yes };
        let mut split = Self { yes, no };
        for (outcome, statuses) in [(DENIED, &[401.0, 403.0][..]), (OTHER_STATUS, &RARE_STATUSES)] {
            for &status in statuses {
                *(if holds(status) { &mut split.yes } else { &mut split.no }) |= outcome;
            }
        }
        split
    }
}

/// The outcome that stands for a status, or none.
pub fn outcome_of(status: f64) -> Outcomes {
    STATUSES.iter().find(|known| known.1 == status).map_or(0, |known| known.0)
}

/// Whether it is a failing status that no outcome stands for.
fn is_unlisted(status: f64) -> bool {
    status > 403.0 && outcome_of(status) == 0 && !RARE_STATUSES.contains(&status)
}

fn is_status(node: Ref) -> bool {
    // `body["status"]` and `body.get("status")`.
    let is_looked_up = node.kid(1).is(Kind::Text)
        && (node.text.ends_with(']') || node.is(Kind::Call) && node.callee().name == "get");
    let name = match is_looked_up {
        true => node.kid(1).text.trim_matches(['"', '\'']),
        false => node.callee().name,
    };
    has(name, &["status"])
        || matches!(
            name,
            "code"
                | "getcode"
                | "Code"
                | "http_code"
                | "httpCode"
                | "error_code"
                | "errorCode"
                | "response_code"
                | "responseCode"
        )
}

/// Such as Go's `errors.Is(err, ErrBusy)`, or `isBusy(error)`.
pub fn is_a_kind_of_error(test: Ref) -> bool {
    test.is(Kind::Call)
        && is_error(test.kid(1))
        && words(test.callee().name).first().is_some_and(|verb| verb == "is" || verb == "as")
}

/// Reads a test such as `"rate limit" in str(error)`.
fn by_wording(test: Ref) -> Split {
    let is_wording = |node: &Ref| {
        node.is(Kind::Text)
            || node.name.starts_with(char::is_uppercase) && has(node.name, &["err", "exce"])
    };
    let outcome = |wording: Ref| match () {
        // The names of headers, which come with every answer.
        () if wording.mentions(&["limit-", "limit_re"]) => None,
        () if wording.mentions(THROTTLING) => Some(THROTTLED),
        () if wording.mentions(&["unauthorized", "unauthenticated"]) => Some(DENIED),
        () if wording.mentions(&["token", "session"])
            && wording.mentions(&["invalid", "expired"]) =>
        {
            Some(DENIED)
        }
        () => None,
    };
    let compares =
        matches!(test.name, "==" | "===" | "!=" | "!==" | "in" | "not in" | "instanceof")
            || has(
                test.callee().name,
                &["is", "as", "contains", "includes", "match", "search", "startswith"],
            );
    match test.kids.iter().filter(is_wording).find_map(outcome).filter(|_| compares) {
        Some(yes) => {
            Split { yes, no: ANY }.flipped(test.name.starts_with('!') || test.name.contains("not"))
        }
        None => Split::UNKNOWN,
    }
}

pub fn is_error(node: Ref) -> bool {
    node.is(Kind::Name)
        && node.kids.is_empty()
        // `ConflictError` is a class.
        && !node.name.starts_with(char::is_uppercase)
        && words(node.name).last().is_some_and(|word| matches!(&**word, "err" | "error" | "exc" | "ex"))
}

impl<'a> Module<'a> {
    pub fn status(&self, node: Ref<'a>) -> Option<f64> {
        let named = || {
            let name = node.name.to_ascii_lowercase().replace('_', "");
            let name = name.strip_prefix("status").unwrap_or(&name);
            let all = STATUSES.iter().map(|status| (status.1, status.2)).chain(OTHER_STATUSES);
            let found = all.into_iter().find(|status| status.1 == name);
            found.filter(|_| node.mentions(&["http", "codes", "status"])).map(|status| status.0)
        };
        self.number(node).or_else(named).filter(|status| (100.0..=600.0).contains(status))
    }

    pub fn statuses(&self, list: Ref<'a>) -> Vec<f64> {
        let list = self.resolve(list);
        if list.callee().name == "range" {
            let end = |index| list.positional(index).and_then(|node| self.status(node));
            let range = end(0).zip(end(1)).map(|(from, to)| from as u16..to as u16);
            return range.into_iter().flatten().map(f64::from).collect();
        }
        list.all().take(200).filter_map(|node| self.status(node)).collect()
    }

    pub fn split(&self, condition: Ref<'a>) -> Split {
        self.split_within(condition, 2)
    }

    fn split_within(&self, node: Ref<'a>, hops: usize) -> Split {
        if !self.spend(1) {
            return Split::UNKNOWN;
        }
        let side = |index| self.split_within(node.kid(index), hops);
        match (node.kind, node.name) {
            (Kind::Not, _) => side(0).flipped(true),
            (Kind::Binary, "and" | "&&") => {
                let (left, right) = (side(0), side(1));
                // Go's `err != nil && status == 429` is about an error that carries an answer.
                let carries = left.yes == NETWORK && right.yes & (NETWORK | SUCCESS) == 0;
                Split {
                    yes: if carries { right.yes } else { left.yes & right.yes },
                    no: left.no | left.yes & right.no,
                }
            }
            (Kind::Binary, "or" | "||") => {
                let (left, right) = (side(0), side(1));
                // What is tested beside a 429 or a 5xx is another way for the call to fail.
                let is_outage = |side: &Split| side.yes != 0 && side.yes & (SUCCESS | CLIENT) == 0;
                // `!response || !response.ok`.
                let is_absent =
                    node.kid(0).is(Kind::Not) && node.kid(1).uses(node.kid(0).kid(0).text);
                let yes = match [left, right].into_iter().find(is_outage) {
                    _ if is_absent && right.yes & SUCCESS == 0 => right.yes | NETWORK,
                    Some(side) if left == Split::UNKNOWN || right == Split::UNKNOWN => side.yes,
                    _ => left.yes | left.no & right.yes,
                };
                Split { yes, no: left.no & right.no }
            }
            (Kind::Binary, _) => self.comparison(node).unwrap_or_else(|| by_wording(node)),
            (Kind::Call, _)
                if matches!(node.callee().name, "includes" | "has" | "indexOf")
                    && is_status(node.kid(1)) =>
            {
                self.membership(node.callee().kid(0))
            }
            (Kind::Call, _)
                if node.callee().name == "isinstance" && caught_by(node.kid(2)) == 0 =>
            {
                Split { yes: SUCCESS, no: ANY }
            }
            // Go's `err.(*RateLimitError)`.
            (Kind::Other, _) if is_error(node.kid(0)) && node.kid(1).mentions(THROTTLING) => {
                Split { yes: THROTTLED, no: ANY }
            }
            (Kind::Call, _) if by_wording(node) != Split::UNKNOWN => by_wording(node),
            (Kind::Name | Kind::Call, _) => self.predicate(node, hops),
            _ => Split::UNKNOWN,
        }
    }

    fn predicate(&self, node: Ref<'a>, hops: usize) -> Split {
        let name = node.callee().name;
        if matches!(name, "ok" | "is_success") && !node.callee().kids.is_empty() {
            return Split::exactly(SUCCESS);
        }
        let behind = match self.helper(node) {
            Some(helper) => {
                let body = helper.kid(1);
                let statement = if body.is(Kind::Block) { body.kids.last() } else { Some(body) };
                let alone = helper.every(Kind::Return).take(2).count() <= 1;
                statement
                    .filter(|_| alone)
                    .map(|last| if last.is(Kind::Return) { last.kid(0) } else { last })
            }
            None => Some(self.resolve_flag(node)).filter(|value| !std::ptr::eq(*value, node)),
        };
        let split = behind.filter(|_| hops > 0).map(|value| self.split_within(value, hops - 1));
        match split {
            Some(split) if split != Split::UNKNOWN => split,
            _ if let Some(verdict) = self.verdict(node, Asked::IsTrue) => verdict,
            _ if node.is(Kind::Name) && matches!(name, "error" | "errors" | "Error") => {
                Split::SOME_FAILURE
            }
            _ if node.is(Kind::Name) && name == "success" && !node.kids.is_empty() => {
                Split::SOME_FAILURE.flipped(true)
            }
            _ if is_a_kind_of_error(node) => Split::SOME_FAILURE,
            _ if has(name, &["count", "max", "delay", "timeout", "limitok", "limit_ok"])
                && node.is(Kind::Name) =>
            {
                Split::UNKNOWN
            }
            _ if is_error(node) || node.text == "e" && self.is_parameter(node) => {
                Split::SOME_FAILURE
            }
            _ if has(name, &["retry", "retriable", "transient", "ratelimit", "rate_limit"]) => {
                Split::SOME_FAILURE.flipped(has(name, &["non", "no_"]))
            }
            _ => Split::UNKNOWN,
        }
    }

    fn membership(&self, list: Ref<'a>) -> Split {
        match self.statuses(list) {
            listed if !listed.is_empty() => Split::by_status(|status| listed.contains(&status)),
            _ if list.mentions(&["retr", "transient"]) => Split::SOME_FAILURE,
            _ => Split::UNKNOWN,
        }
    }

    pub fn comparison(&self, node: Ref<'a>) -> Option<Split> {
        let (left, right, operator) = (node.kid(0), node.kid(1), node.name);
        let negated = operator.starts_with('!') || operator.contains("not");
        if is_error(left) && right.is_null() {
            return Some(Split::exactly(NETWORK).flipped(!negated));
        }
        if right.is_null() && !is_status(left) {
            return self.verdict(left, Asked::IsPresent).map(|split| split.flipped(!negated));
        }
        if is_status(left) && operator.ends_with("in") {
            return Some(self.membership(right).flipped(negated));
        }
        if left.callee().name == "indexOf" && is_status(left.kid(1)) {
            let absent = matches!((operator, right.text), ("==" | "===", "-1") | ("<", "0"));
            return Some(self.membership(left.callee().kid(0)).flipped(absent));
        }
        let hundreds = left.is(Kind::Binary) && is_status(left.kid(0)) && left.kid(1).text == "100";
        let (limit, mirrored) = match () {
            () if hundreds => (self.number(right)?, false),
            () if is_status(left) => (self.status(right)?, false),
            () if is_status(right) => (self.status(left)?, true),
            () => return None,
        };
        // To a read, 204 is only one of the successes, such as an empty last page.
        let is_verb = |node: Ref| {
            let name =
                if node.is(Kind::Text) { node.text.trim_matches(['"', '\'']) } else { node.name };
            ["delete", "put", "post", "patch"].iter().any(|verb| {
                name.eq_ignore_ascii_case(verb)
                    || name
                        .strip_prefix("Method")
                        .is_some_and(|name| name.eq_ignore_ascii_case(verb))
            })
        };
        let writes = |function: Ref| function.all().any(is_verb);
        let is_equality = !operator.starts_with(['<', '>']);
        let in_a_write = || {
            self.function_around(node)
                .is_some_and(|function| self.spend(function.text.len() / 8) && writes(function))
        };
        if limit == 204.0 && is_equality && !in_a_write() {
            return Some(Split { yes: SUCCESS, no: ANY }.flipped(negated));
        }
        if is_equality && is_unlisted(limit) && !hundreds {
            return Some(Split { yes: OTHER_STATUS, no: ANY }.flipped(negated));
        }
        Some(
            Split::by_status(|status| {
                let status = if hundreds { (status / 100.0).floor() } else { status };
                // Whichever 2xx the code expects is its success.
                let status = if status == 200.0 && (limit == 201.0 || limit == 204.0) {
                    limit
                } else {
                    status
                };
                let (left, right) = if mirrored { (limit, status) } else { (status, limit) };
                match operator {
                    "<" => left < right,
                    "<=" => left <= right,
                    ">" => left > right,
                    ">=" => left >= right,
                    _ => left == right,
                }
            })
            .flipped(negated),
        )
    }
}

/// The failures that a handler for these exception types catches.
pub fn caught_by(types: Ref) -> Outcomes {
    let types = if types.is(Kind::Assign) { types.kid(1) } else { types };
    let one = |name: Ref| match name.name {
        "Exception" | "BaseException" | "RequestException" | "URLError" => BAD_STATUS | NETWORK,
        "HTTPError" if name.mentions(&["httpx"]) => BAD_STATUS | NETWORK,
        "ClientError" if name.mentions(&["aiohttp"]) => BAD_STATUS | NETWORK,
        "HTTPError" | "HTTPStatusError" | "ClientResponseError" => BAD_STATUS,
        other if has(other, &["ratelimit", "toomany", "throttl"]) => THROTTLED,
        other
            if has(
                other,
                &["auth", "tokenexpired", "expiredtoken", "sessionexpired", "401", "403"],
            ) =>
        {
            DENIED
        }
        other
            if has(
                other,
                &["badrequest", "permission", "notfound", "exists", "interrupt", "cancel"],
            ) =>
        {
            0
        }
        "KeyError" | "ValueError" | "TypeError" | "IndexError" | "AttributeError" | "Empty"
        | "StopIteration" | "ImportError" | "UnicodeDecodeError" => 0,
        _ => NETWORK,
    };
    match types.kind {
        Kind::Empty => BAD_STATUS | NETWORK,
        Kind::Collection => types.kids.iter().fold(0, |set, name| set | one(name)),
        _ => one(types),
    }
}
