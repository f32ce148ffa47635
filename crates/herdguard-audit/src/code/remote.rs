//! Whether what a loop repeats is a call to another service, and what code is out of sight.

use super::Language;
use super::bounds::only_reports;
use super::lookalikes::TRANSIENT;
use super::loops::Cycle;
use super::module::{Module, Ref};
use super::outcomes::{DENIED, Split, THROTTLED, is_error};
use super::runaways::is_model_call;
use super::syntax::Kind;
use crate::text::{has, words};

const REMOTE_WORDS: &[&str] =
    &["api", "fetch", "request", "download", "upload", "upstream", "ajax"];
const NETWORK_ERRORS: &[&str] = &[
    "request",
    "http",
    "connection",
    "ratelimit",
    "urlerror",
    "apierror",
    "apiexception",
    "network",
    "unavailable",
    "transport",
    "clienterror",
    "boto",
];

/// With those above and the transient ones, the errors that an upstream in trouble causes.
const BROAD_ERRORS: &[&str] = &[
    "oserror",
    "ioerror",
    "runtimeerror",
    "server",
    "service",
    "socket",
    "ssl",
    "protocol",
    "read",
    "retry",
    "toomany",
    "rpc",
    "gateway",
    "connect",
    "response",
    "temporar",
];
const SDKS: &[&str] = &[
    "boto",
    "twilio",
    "stripe",
    "openai",
    "anthropic",
    "sendgrid",
    "slack",
    "octokit",
    "github",
    "elasticsearch",
    "supabase",
];
/// Words of calls that work on files, locks, ports, processes and people.
const LOCAL_WORDS: &[&str] = &[
    "os",
    "fs",
    "path",
    "shutil",
    "file",
    "dir",
    "open",
    "close",
    "lock",
    "flock",
    "acquire",
    "mkdir",
    "rmtree",
    "unlink",
    "rename",
    "input",
    "prompt",
    "listen",
    "bind",
    "accept",
    "parse",
    "json",
    "decode",
    "queue",
    "pop",
    "next",
    "read",
    "recv",
    "receive",
    "write",
    "subprocess",
    "process",
    "wait",
    "join",
    "select",
    "poll",
    "random",
    "loop",
    "generator",
    "iterator",
];
/// The roots of calls that are part of a language, and so hold no retry policy.
const BUILT_IN: &[&str] = &[
    "str",
    "int",
    "float",
    "len",
    "repr",
    "type",
    "isinstance",
    "hasattr",
    "getattr",
    "max",
    "any",
    "all",
    "range",
    "sys",
    "os",
    "re",
    "json",
    "time",
    "random",
    "asyncio",
    "traceback",
    "String",
    "Number",
    "Error",
    "Date",
    "JSON",
    "Object",
    "Array",
    "Promise",
    "process",
    "errors",
    "strings",
    "bytes",
    "io",
    "ioutil",
    "append",
    "make",
    "string",
];

/// How sure it is that a loop calls another service.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    None,
    /// It calls a method that could be any SDK's. That is worth a word only if it never stops.
    Weak,
    Strong,
}

/// Whether a handler is for failures in general, and not for one error of the program's own.
pub fn is_about_an_outage<'a>(module: &Module<'a>, types: Ref<'a>) -> bool {
    let types = module.resolve(if types.is(Kind::Assign) { types.kid(1) } else { types });
    let broad = |name: Ref| {
        matches!(name.name, "Exception" | "BaseException" | "error" | "Error")
            || [NETWORK_ERRORS, TRANSIENT, BROAD_ERRORS, SDKS]
                .iter()
                .any(|list| has(name.name, list))
            || has(name.name, &["exceptions", "errors"]) && std::ptr::eq(name, types)
    };
    types.is(Kind::Empty) || types.all().any(broad)
}

/// Whether a string tells the user or a log that the call will be made again.
pub fn announces_a_retry(text: Ref) -> bool {
    text.is(Kind::Text)
        && text.mentions(&["retrying", "will retry", "trying again", "retry in", "retry after"])
}

fn is_local(call: Ref) -> bool {
    words(call.callee().text).iter().any(|word| LOCAL_WORDS.contains(&&**word))
}

impl<'a> Module<'a> {
    /// Whether this calls a function of the project or of a library that is not in this file.
    pub fn is_foreign(&self, call: Ref<'a>) -> bool {
        let (callee, root) = (call.callee(), call.root());
        let imported = || {
            let required = |node: &Ref| node.kid(1).root().text == "require";
            !self.is_own(root) && self.definitions(root).iter().all(required)
        };
        let inherited = !callee.kids.is_empty() && self.is_own(callee.kid(0));
        call.is(Kind::Call)
            && root.is(Kind::Name)
            && !BUILT_IN.contains(&root.text)
            && (callee.kids.is_empty() || !(root.text == "e" || is_error(root)))
            && (inherited || imported())
            && !only_reports(call)
            && !self.is_http(call)
            && self.helper(call).is_none()
    }

    /// Whether this is a method of something that is named, typed or made as a service's client.
    fn is_sdk_call(&self, call: Ref<'a>) -> bool {
        let is_client = |node: Ref<'a>| {
            let name = node.callee().name;
            words(name).last().is_some_and(|word| word == "client" || word == "sdk")
                || has(node.root().name, SDKS)
        };
        let mut objects =
            std::iter::successors(call.callee().kids.first(), |node| node.kids.first());
        !is_local(call)
            && objects.any(|object| {
                is_client(object)
                    || self.has_type(object, "Client")
                    || self.values(object).any(|made| made.is(Kind::Call) && is_client(made))
            })
    }
}

fn sounds_remote(call: Ref) -> bool {
    is_model_call(call)
        || call.callee().name == "connect" && call.callee().mentions(&["sock"])
        || matches!(
            call.callee().name,
            "create_connection" | "Dial" | "DialContext" | "DialTimeout"
        )
        || call.callee().mentions(REMOTE_WORDS)
            && !call.callee().mentions(&[".locks."])
            && words(call.callee().text).iter().take(8).any(|word| REMOTE_WORDS.contains(&&**word))
}

impl<'a> Cycle<'_, 'a> {
    /// Whether a node is the call that is retried, or one like it.
    pub fn is_attempt(&self, call: Ref<'a>) -> bool {
        let module = self.module;
        call.is(Kind::Call)
            && (module.is_http(call)
                || self.recurses(call)
                || module.sdk(call).is_some()
                || match module.helper(call) {
                    Some(helper) => module.spend(helper.text.len() / 8) && module.calls_out(helper),
                    None => {
                        !only_reports(call) && (sounds_remote(call) || module.is_sdk_call(call))
                    }
                })
    }

    pub fn evidence(&self) -> Evidence {
        let could_be_remote = |call: Ref<'a>| {
            let object = call.callee().kid(0);
            !self.module.is_own(object)
                && !BUILT_IN.contains(&call.root().text)
                && !only_reports(call)
                && (self.module.language != Language::Go
                    || call.kid(1).mentions(&["ctx", "context"]))
        };
        let catches_all = |catch: Ref<'a>| {
            catch.kid(0).is(Kind::Empty) || catch.kid(0).all().any(|name| name.name == "Exception")
        };
        let asks_a_person = |call: Ref| {
            matches!(call.callee().name, "input" | "prompt" | "prompts" | "getpass" | "confirm")
                // `prompt.format()` is a model's prompt.
                || call.root().mentions(&["prompt"]) && matches!(call.callee().name, "ask" | "Run" | "password")
                || call.kid(1).is(Kind::Text)
                    && words(call.callee().name)
                        .last()
                        .is_some_and(|word| word == "input" || word == "question")
        };
        if self.body().every(Kind::Call).any(asks_a_person) {
            Evidence::None
        } else if self.is_remote() {
            Evidence::Strong
        } else if self.body().every(Kind::Catch).all(catches_all)
            && self.attempted().any(|call| {
                could_be_remote(call)
                    || !only_reports(call) && self.body().all().any(announces_a_retry)
            })
            && !self.attempted().any(is_local)
            || self.counter().is_some_and(|counter| self.module.never_changes(counter))
        {
            Evidence::Weak
        } else {
            Evidence::None
        }
    }

    /// The calls whose failure is looked at: those in a `try`, and in Go those that give an error.
    pub fn attempted(&self) -> impl Iterator<Item = Ref<'a>> {
        let guarded = self.body().all().filter_map(|node| match node.kind {
            Kind::Try if node.kids.len() > 3 => Some(node.kid(0)),
            Kind::Assign if node.kid(0).all().any(is_error) => Some(node.kid(1)),
            Kind::Call if node.callee().name == "catch" => Some(node.callee().kid(0)),
            _ => None,
        });
        let guarded = guarded.take_while(|code| self.module.spend(code.text.len() / 8));
        guarded.flat_map(|code| code.every(Kind::Call))
    }

    fn is_remote(&self) -> bool {
        let (module, body) = (self.module, self.body());
        let handles_network = |node: Ref<'a>| match node.kind {
            Kind::Catch => node.kid(0).mentions(NETWORK_ERRORS),
            Kind::Arm => {
                let test = node.kid(0);
                let split = module.split(test);
                test.mentions(&["status"]) && split != Split::UNKNOWN
                    || split.yes == THROTTLED
                    || split.yes == DENIED
                    || split.no == THROTTLED
                    || test.is(Kind::Call)
                        && test.callee().mentions(&["retry", "ratelimit", "rate_limit", "throttl"])
                        && test.arguments().iter().any(is_error)
            }
            _ => false,
        };
        // A general helper, which retries whatever it is given.
        let general = || {
            module.function_around(body).is_some_and(|function| {
                let outer = module.function_around(function).map_or("", |outer| outer.name);
                has(function.name, &["retr"]) || has(outer, &["retr"])
            }) && body.every(Kind::Call).any(|call| module.is_parameter(call.callee()))
                && body
                    .every(Kind::Catch)
                    .all(|catch| !catch.kid(0).mentions(&["oserror", "permission"]))
        };
        self.intercepts
            || module.calls_out(body)
            || module.calls_out(self.condition())
            || body.all().any(handles_network)
            || general()
            || body.every(Kind::Call).any(|call| !self.recurses(call) && sounds_remote(call))
            || self.attempted().any(|call| module.is_sdk_call(call))
    }
}
