//! `callers`.

use std::collections::{HashMap, HashSet};

use herdguard_core::policy::Priority;

use super::access::{Auth, report_shared_token, secret};
use crate::address::name;
use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::kind::{choice, list};
use crate::reader::{Fields, Reader};
use crate::shown::Shown;
use crate::spelling::nearest;
use crate::table::{Table, keys};
use crate::units::Invalid;
use crate::yaml::Node;
use crate::{CallerConfig, Callers, UpstreamConfig};

const DEFAULT: &str = "default";

/// Tokens and names are searched on every call.
const MAX_CALLERS: usize = 1000;

pub(super) const SECTION: Section = Section {
    name: "caller",
    place: "in a caller",
    example: "checkout: {token: \"${CHECKOUT_TOKEN}\", priority: high}",
    keys: &[&KEYS],
    ..Section::MAPPING
};

pub(super) const KEYS: Table<CallerConfig> = keys! {
    /// The token that names this caller. Without one, anyone can use its name.
    "token": Shape::Text;
    /// Who goes first when a rate or a concurrency limit is short
    priority: choice::<Priority>(), default "normal";
    /// The only upstreams that it may call. By default it may call all.
    upstreams: list(name, |name| Shown::text(name), None).optional();
};

/// A caller as `check` prints it, which says only whether it has a token.
pub fn show_caller(caller: &CallerConfig) -> Shown {
    let has_token = vec![("has_token", Shown::Bool(caller.token.is_some()))];
    Shown::Map([has_token, KEYS.entries(caller)].concat()).inline()
}

/// The callers, before the upstreams that they name are known.
pub(super) struct Draft<'n> {
    callers: Callers,
    /// Each caller's `upstreams`.
    lists: Vec<&'n Node>,
    is_flawed: bool,
}

pub(super) fn read<'n>(reader: &mut Reader, node: Option<&'n Node>, auth: &Auth) -> Draft<'n> {
    let faults = reader.faults();
    let mut entries = node.map(|node| reader.entries(node, SECTION.example)).unwrap_or_default();
    if let Some(node) = node.filter(|_| entries.len() > MAX_CALLERS) {
        let message = format!("callers: at most {MAX_CALLERS} can be listed");
        let help = "list services here, and name customers with `Herdguard-Tenant`";
        reader.report_at(node, Fault::new("too-large", message).help(help));
        entries.clear();
    }
    let mut default = CallerConfig { name: DEFAULT.to_owned(), ..CallerConfig::default() };
    let (mut listed, mut lists) = (Vec::new(), Vec::new());
    for entry in entries {
        if let Err(invalid) = name(entry.name()) {
            reader.invalid(&entry.key, invalid);
            continue;
        }
        let fields = reader.mapping(&entry.value, &SECTION);
        let mut caller = CallerConfig { name: entry.name().to_owned(), ..CallerConfig::default() };
        if KEYS.read(&mut caller, reader, &fields).is_empty() {
            lists.extend(fields.get("upstreams"));
        }
        if caller.name != DEFAULT {
            caller.token = fields.get("token").and_then(|node| reader.value(node, secret));
            listed.push((caller, fields));
            continue;
        }
        if let Some(node) = fields.get("token") {
            let message = "`default` is for callers that have no token of their own";
            let help = "for a token that they all share, set `auth.token`";
            reader.report_at(node, Fault::new("conflict", message).help(help));
        }
        default = caller;
    }
    check_tokens(reader, &listed, auth);
    for (caller, fields) in listed.iter().filter(|(caller, _)| caller.token.is_none()) {
        warn_of_unenforced(reader, caller, fields, default.priority);
    }
    let listed = listed.into_iter().map(|(caller, _)| caller).collect();
    Draft { callers: Callers { listed, default }, lists, is_flawed: reader.faults() > faults }
}

fn check_tokens(reader: &mut Reader, listed: &[(CallerConfig, Fields)], auth: &Auth) {
    let shared = [(&auth.token, "`auth.token`"), (&auth.admin_token, "`auth.admin_token`")];
    let mut owners: HashMap<_, _> = (shared.into_iter())
        .filter_map(|(token, owner)| Some((token.as_ref()?.expose(), owner.to_owned())))
        .collect();
    let mut is_admin_open = owners.is_empty();
    for (caller, fields) in listed {
        let Some((token, node)) = caller.token.as_ref().zip(fields.get("token")) else { continue };
        if let Some(other) = owners.insert(token.expose(), format!("that of `{}`", caller.name)) {
            report_shared_token(reader, node, &other);
        }
        if std::mem::take(&mut is_admin_open) {
            let message = "callers have tokens, but the admin API needs none, so a caller that \
                           reaches it can pause the others or reset a quota; set \
                           `auth.admin_token`";
            reader.warn(node, "open-admin", message.to_owned());
        }
    }
}

/// A caller with no token can leave its name out, and is then `default`.
fn warn_of_unenforced(
    reader: &mut Reader,
    caller: &CallerConfig,
    fields: &Fields,
    default: Priority,
) {
    let lowered = fields.get("priority").filter(|_| caller.priority < default);
    for node in fields.get("upstreams").into_iter().chain(lowered) {
        let message = format!(
            "`{}` has no token, so it can avoid its `{}` by giving another name; give it a `token`",
            caller.name, node.key
        );
        reader.warn(node, "unenforced-caller", message);
    }
}

impl Draft<'_> {
    /// Whether only a token lets a call through, or a mistake hides whether it does.
    pub fn may_need_token(&self) -> bool {
        self.is_flawed || self.callers.need_token()
    }

    /// `upstreams` is `None` if a mistake may have left one out.
    pub fn finish(self, reader: &mut Reader, upstreams: Option<&[UpstreamConfig]>) -> Callers {
        let Some(upstreams) = upstreams else { return self.callers };
        let names = || upstreams.iter().map(|upstream| upstream.name.as_str());
        let known: HashSet<_> = names().collect();
        let check = |text: &str| {
            if known.contains(text) {
                return Ok(());
            }
            Err(Invalid::new("is not an upstream").help(match nearest(text, names()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "write a name from the top-level `upstreams`".to_owned(),
            }))
        };
        for list in self.lists {
            if !reader.is_full() {
                reader.values(list, check);
            }
        }
        self.callers
    }
}
