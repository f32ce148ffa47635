//! Recognises calls that leave the process, and says which of them have no timeout.

use super::module::{Module, Ref};
use super::recursion::parameters;
use super::syntax::Kind;
use super::{Language, fixes};
use crate::finding::{Flaw, Rule};
use crate::text::has;

const VERBS: &[&str] =
    &["get", "post", "put", "patch", "delete", "head", "request", "send", "do", "postform"];
const CLIENTS: &[&str] = &[
    "requests",
    "httpx",
    "http",
    "https",
    "session",
    "client",
    "axios",
    "got",
    "ky",
    "api",
    "superagent",
];
/// A POST to an address like these reads, or is harmless to repeat.
const READS: &[&str] = &[
    "search",
    "query",
    "graphql",
    "token",
    "oauth",
    "embed",
    "completion",
    "infer",
    "predict",
    "login",
    "rerank",
    "lookup",
    "status",
    "flags",
];

impl<'a> Module<'a> {
    /// Whether this is a call through an HTTP library.
    pub fn is_http(&self, call: Ref<'a>) -> bool {
        if !call.is(Kind::Call) {
            return false;
        }
        let callee = call.callee();
        let object = callee.kid(0);
        if matches!(callee.name, "fetch" | "urlopen" | "axios" | "got" | "ky") {
            return callee.name != "fetch"
                || matches!(object.text, "" | "window" | "globalThis" | "this");
        }
        if let ("requests" | "httpx", name) = self.origin(callee)
            && VERBS.contains(&name)
        {
            return true;
        }
        let is_client = |node: Ref<'a>| {
            let name = node.callee().name.trim_start_matches('_').to_ascii_lowercase();
            CLIENTS
                .iter()
                .any(|client| name.ends_with(client) && (client.len() > 3 || name == *client))
        };
        if matches!(callee.name, "Do" | "RoundTrip") && self.is_request(call.kid(1)) {
            return true;
        }
        VERBS.iter().any(|verb| callee.name.eq_ignore_ascii_case(verb))
            && !has(object.text, &["redis", "cache", "db", "queue"])
            && (is_client(object)
                || self.has_type(object, "http.Client")
                || self.values(object).any(|made| is_client(made) || is_client(made.root())))
    }

    fn is_request(&self, name: Ref<'a>) -> bool {
        self.has_type(name, "http.Request")
            || self.values(name).any(|made| made.callee().name.starts_with("NewRequest"))
            || matches!(name.text, "req" | "request") && self.says("net/http")
    }

    /// Whether the library raises an error for a 4xx or 5xx answer without being asked to.
    pub fn raises_for_status(&self, call: Ref<'a>) -> bool {
        let root = call.root();
        self.is_http(call)
            && !self.says("validatestatus")
            && (call.callee().name == "urlopen"
                || self.resolve(root).root().name == "axios"
                || root.name == "axios")
    }

    /// Whether the code calls another service, itself or through a helper.
    pub fn calls_out(&self, code: Ref<'a>) -> bool {
        let remote = |call| self.is_http(call) || self.sdk(call).is_some();
        code.every(Kind::Call).any(|call| {
            remote(call)
                || self.helper(call).is_some_and(|helper| {
                    self.spend(helper.text.len() / 8) && helper.every(Kind::Call).any(remote)
                })
        })
    }

    /// Whether the code makes a POST or PATCH that nothing makes safe to repeat.
    pub fn writes(&self, code: Ref<'a>) -> bool {
        !self.says("idempoten") && self.posts(code)
    }

    /// As `writes`, for code that each attempt runs from its start.
    pub fn writes_in_each_round(&self, code: Ref<'a>) -> bool {
        (!self.says("idempoten") || self.renews_its_key(code)) && self.posts(code)
    }

    /// Whether `code` is in a general helper, and a caller in this file hands that a function which
    /// writes, for one of the `attempted` calls to run.
    pub fn is_given_a_write(
        &self,
        code: Ref<'a>,
        mut attempted: impl Iterator<Item = Ref<'a>>,
    ) -> bool {
        let Some(helper) = self.function_around(code) else { return false };
        let place_of = |call: Ref| parameters(helper).position(|it| it.name == call.callee().text);
        let Some(place) = attempted.find_map(place_of) else { return false };
        let gives_a_write = |call: &Ref<'a>| {
            let given = call.kid(1 + place);
            let given = self.function_named(given).unwrap_or(given);
            self.helper(call).is_some_and(|it| std::ptr::eq(it, helper))
                && !call.arguments().iter().any(|count| matches!(count.text, "0" | "1"))
                && given.is(Kind::Function)
                && self.spend(given.text.len() / 8)
                && self.writes_in_each_round(given)
        };
        let calls = self.calls.iter().filter(|call| call.callee().name == helper.name);
        self.spend(self.calls.len() / 8) && calls.copied().any(|call| gives_a_write(&call))
    }

    /// Whether a function's callers choose the method or the path of what it sends.
    pub fn lets_callers_choose(&self, function: Ref<'a>) -> bool {
        let is_chosen = |node: &Ref<'a>| {
            matches!(node.text, "method" | "path" | "endpoint") && self.is_parameter(node)
        };
        let picks_a_verb = |test: Ref<'a>| {
            test.mentions(&["\"post\"", "'post'"]) && test.all().any(|node| is_chosen(&node))
        };
        let has_chosen_address =
            |call: Ref<'a>| self.is_http(call) && self.reach(call.kid(1)).iter().any(is_chosen);
        function.every(Kind::Arm).map(|arm| arm.kid(0)).any(picks_a_verb)
            || function.every(Kind::Call).any(has_chosen_address)
    }

    fn posts(&self, code: Ref<'a>) -> bool {
        let is_write = |text: &str| {
            let text = text.trim_matches(['"', '\'', '`']).to_ascii_lowercase();
            matches!(&*text, "post" | "patch" | "postform" | "http.methodpost" | "http.methodpatch")
        };
        let writes = |call: Ref<'a>| {
            let request = call.callee().name.starts_with("NewRequest");
            (request || self.is_http(call))
                && (is_write(self.origin(call.callee()).1)
                    || call.arguments().iter().flat_map(|node| node.all()).any(|node| {
                        matches!(node.kind, Kind::Text | Kind::Name)
                            && node.text != "post"
                            && node.text != "patch"
                            && is_write(node.text)
                    }))
                && !call.positional(0).is_some_and(|address| self.reaches(address, READS))
                && !self.function_around(call).is_some_and(|function| has(function.name, READS))
        };
        code.every(Kind::Call).any(writes)
    }

    /// Whether the code makes a new idempotency key whenever it runs.
    fn renews_its_key(&self, code: Ref<'a>) -> bool {
        let is_new = |value: Ref<'a>| {
            let value = self.resolve(value);
            code.encloses(value)
                && value.every(Kind::Call).any(|call| {
                    matches!(call.callee().name, "uuid4" | "uuidv4" | "randomUUID" | "NewString")
                })
                && !value.all().any(|node| matches!(node.kind, Kind::Binary | Kind::Branch))
        };
        let renews = |node: Ref<'a>| match node.kind {
            Kind::Pair => has(node.name, &["idempoten"]) && is_new(node.kid(0)),
            Kind::Assign => node.kid(0).mentions(&["idempoten"]) && is_new(node.kid(1)),
            Kind::Call => {
                node.kid(1).is(Kind::Text)
                    && node.kid(1).mentions(&["idempoten"])
                    && matches!(node.callee().name, "Set" | "set")
                    && is_new(node.kid(2))
            }
            _ => false,
        };
        code.all().any(renews)
    }

    /// `fetch` is judged only where it is `retried`: browsers and Node end a silent call
    /// after some minutes, which is a flaw only when a retry is waiting for it.
    pub fn missing_timeout(&self, call: Ref<'a>, retried: bool) -> Option<Flaw> {
        let callee = call.callee();
        let missing = match self.language {
            Language::Python => self.python_waits_forever(call),
            Language::Go => {
                let bare =
                    matches!(callee.text, "http.Get" | "http.Post" | "http.PostForm" | "http.Head");
                let client = callee.text == "http.DefaultClient.Do"
                    || callee.text == "http.Client" && call.option("Transport").is_none();
                (bare || client && !self.says("context"))
                    && call.option("Timeout").is_none()
                    && !self.says(".timeout =")
            }
            _ => {
                let plain = matches!(callee.root().text, "axios" | "got")
                    || retried && callee.text == "fetch";
                plain && self.is_http(call) && self.script_waits_forever(call)
            }
        };
        (missing && !self.is_own_wrapper(callee.root())).then(|| {
            let message = format!("`{}` has no timeout", callee.name);
            let message = match callee.kid(0) {
                object if object.is(Kind::Name) && object.kids.is_empty() => {
                    format!("`{}.{}` has no timeout", object.name, callee.name)
                }
                _ => message,
            };
            let fix = match callee.root().text {
                "axios" => "axios.get(url, { timeout: 10_000 })",
                "got" => "got(url, { timeout: { request: 10_000 } })",
                _ => fixes::hand_written(self.language, Rule::NoTimeout),
            };
            Flaw::new(Rule::NoTimeout, call.line, message, fix)
        })
    }

    /// Whether a library's name stands for the project's own client, which may have a timeout.
    fn is_own_wrapper(&self, name: Ref<'a>) -> bool {
        let wraps = |statement: Ref<'a>| match self.language {
            Language::Python => {
                statement.text.starts_with("from ")
                    && !statement.kid(0).mentions(&["urllib", "requests", "vendor"])
                    && statement.kids.iter().skip(1).any(|imported| imported.text == name.text)
            }
            Language::Go => false,
            _ => {
                let is_local = |text: Ref| {
                    text.text.get(1..).is_some_and(|path| path.starts_with(['.', '~', '@']))
                };
                statement.uses(name.text) && statement.every(Kind::Text).any(is_local)
            }
        };
        self.imports.iter().take_while(|_| self.spend(4)).any(|statement| wraps(statement))
            || self.values(name).any(|made| {
                matches!(made.callee().name, "create" | "extend") && made.mentions(&["timeout"])
            })
    }

    fn python_waits_forever(&self, call: Ref<'a>) -> bool {
        let callee = call.callee();
        let object = callee.kid(0);
        let (package, name) = self.origin(callee);
        if let Some(timeout) = call.option("timeout") {
            return timeout.is_null() && matches!(package, "requests" | "httpx");
        }
        if call.has_spread() || name != "urlopen" && !VERBS.contains(&name) {
            return false;
        }
        if callee.name == "urlopen" {
            let standard = matches!(object.name, "" | "request" | "urllib2");
            return standard && call.arguments().len() < 3 && !self.says("setdefaulttimeout");
        }
        let is_session = |made: Ref<'a>| {
            let is_new = |made: Ref<'a>| {
                matches!(self.origin(made.callee()), ("requests", "Session" | "session"))
            };
            let returns_one = |factory: Ref<'a>| {
                let mut results = factory.every(Kind::Return).peekable();
                self.spend(factory.text.len() / 8)
                    && results.peek().is_some()
                    && results.all(|result| is_new(self.resolve(result.kid(0))))
            };
            is_new(made) || made.is(Kind::Call) && self.helper(made).is_some_and(returns_one)
        };
        let mut made = self.values(object).peekable();
        // An adapter or a wrapper can give a session its timeout.
        let session = made.peek().is_some()
            && made.all(is_session)
            && !(self.says("mount(") && self.says("timeout"))
            && !self.says(".request =");
        session || package == "requests" && self.definitions(object).is_empty()
    }

    fn script_waits_forever(&self, call: Ref<'a>) -> bool {
        let takes_body =
            matches!(call.callee().name, "post" | "put" | "patch") && call.root().text == "axios";
        let alone = call.callee().name == "request"
            || call.callee().text == "axios" && call.arguments().len() == 1;
        let place = if alone { 0 } else { 1 + usize::from(takes_body) };
        let bare = match call.arguments().get(place).map(|options| self.resolve(options)) {
            None => !call.has_spread(),
            Some(options) => {
                options.is(Kind::Text)
                    || options.is(Kind::Collection)
                        && !options.has_spread()
                        && !options.mentions(&["timeout", "signal"])
            }
        };
        bare && ![
            "defaults.timeout",
            ".timeout =",
            ".signal =",
            "promise.race",
            "withtimeout",
            "p-timeout",
        ]
        .iter()
        .any(|word| self.says(word))
    }
}
