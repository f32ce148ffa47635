//! Deciding who a request is from: by its tokens, and failing those by the name that it gives.

use std::borrow::Cow;
use std::sync::Arc;

use herdguard_config::{CallerConfig, Secret};
use herdguard_core::policy::Priority;
use herdguard_runtime::driver::{Identity, Name};
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderMap, HeaderName, Version, request};
use percent_encoding::percent_decode;

use super::answer::OwnAnswer;
use super::peer::{Peer, asked_priority};
use crate::message::AddedHeaders;
use crate::message::claims::Claims;
use crate::message::credential::{Credential, Login, find_key, names_a_key};
use crate::message::headers::HeaderFlags;
use crate::settings::{Access, Denied, Directory, Holder, Target};

/// `herdguard env` writes this user, as some clients send no password without one.
const NO_NAME: &[u8] = b"herdguard";

/// How a request came in, which decides where its token and its caller's name may stand.
#[derive(Clone, Copy)]
pub enum Door<'r> {
    /// With the name in a path that starts with `/@`, still percent-encoded, or else nothing.
    BaseUrl(&'r str),
    Proxy,
    Tunnel(&'r Pass),
}

/// What becomes of the headers in which a caller would put an API's key.
#[derive(Clone, Copy)]
pub enum KeyHeaders<'a> {
    Replaced(&'a AddedHeaders),
    PassedOn,
    /// The guard answers the request itself.
    Unused,
}

/// What a CONNECT showed. Each request within it is checked as if it had shown that too, since a
/// reload may have changed the tokens.
pub struct Pass {
    token: Option<Secret>,
    identity: Arc<Identity>,
    priority: Option<Priority>,
}

/// A caller that has passed the access check.
pub struct Sender<'a> {
    pub settings: &'a CallerConfig,
    pub identity: Arc<Identity>,
    /// Headers that hold one of the guard's tokens, and that `headers` would not replace.
    pub token_headers: Vec<HeaderName>,
    token: Option<&'a Secret>,
    asked: Option<Priority>,
}

impl Sender<'_> {
    pub fn check_allowed<'t>(&self, target: &'t Target) -> Result<(), OwnAnswer<'t>> {
        if self.settings.upstreams.is_none() || self.settings.may_call(target.guard().name()) {
            return Ok(());
        }
        Err(OwnAnswer::not_allowed(self.settings, Some(target.guard().name())))
    }

    pub fn into_pass(self) -> Pass {
        Pass { token: self.token.cloned(), identity: self.identity, priority: self.asked }
    }
}

pub struct Visit<'r> {
    pub head: &'r request::Parts,
    pub flags: HeaderFlags,
    pub door: Door<'r>,
    pub key_headers: KeyHeaders<'r>,
}

impl Visit<'_> {
    pub fn identify<'a>(
        &self,
        claims: Claims<'_>,
        access: &'a Access,
        peer: &Peer,
    ) -> Result<Sender<'a>, OwnAnswer<'static>> {
        let mut tokens = Tokens::new(&access.callers);
        let (given_name, mut claims, mut asked) = (self.read_door(&mut tokens), claims, None);
        claims.caller.add(&given_name);
        if let Door::Tunnel(Pass { identity, priority, .. }) = self.door {
            let labels = [&mut claims.caller, &mut claims.tenant, &mut claims.job];
            let names = [&identity.caller, &identity.tenant, &identity.job];
            for (claim, name) in labels.into_iter().zip(names) {
                claim.add(name.as_ref().map_or("", Name::as_str).as_bytes());
            }
            asked = *priority;
        }
        if !claims.token.value.is_empty() && !tokens.show(claims.token.value) {
            tokens.reject(Denied::UnknownToken);
        }
        let token_headers = self.read_keys(&mut tokens)?;

        let denied = |denied| {
            let answer = OwnAnswer::denied(denied);
            // The name that the request gives may be the very thing that is denied.
            let own = tokens.holder.and_then(|holder| Some(holder.caller?.name.clone()));
            answer.log_if_denied(access, || own.or_else(|| peer.describe(claims.user_agent)));
            // The tunnel's own token may be at fault, and only a new tunnel can show another.
            if matches!(self.door, Door::Tunnel(_)) { answer.closing() } else { answer }
        };
        self.check(&tokens, access).map_err(denied)?;
        let listed = access.callers.listed(tokens.holder, claims.caller.value).map_err(denied)?;
        let settings = listed.unwrap_or(access.callers.unlisted());

        let bad_label = |problem: String| OwnAnswer::bad_request(None, &problem);
        let asked =
            asked_priority(claims.priority).map_err(bad_label)?.into_iter().chain(asked).min();
        let priority = asked.map_or(settings.priority, |asked| asked.min(settings.priority));
        let identity = peer.identity(&claims, listed, priority).map_err(bad_label)?;
        let token = tokens.holder.map(|holder| holder.token);
        Ok(Sender { settings, identity, token_headers, token, asked })
    }

    /// Shows the token that the way in carries, and gives the name that it carries.
    fn read_door(&self, tokens: &mut Tokens<'_>) -> Cow<'_, [u8]> {
        match self.door {
            Door::BaseUrl("") | Door::Tunnel(Pass { token: None, .. }) => Cow::default(),
            Door::BaseUrl(name) => percent_decode(name.as_bytes()).into(),
            Door::Proxy => read_login(&self.head.headers, tokens).into(),
            Door::Tunnel(Pass { token: Some(token), .. }) => {
                if !tokens.show(token.expose().as_bytes()) {
                    tokens.reject(Denied::ProxyToken);
                }
                Cow::default()
            }
        }
    }

    /// Shows the tokens that stand in place of an API's key. Gives the headers to leave out.
    fn read_keys(&self, tokens: &mut Tokens<'_>) -> Result<Vec<HeaderName>, OwnAnswer<'static>> {
        let directory = tokens.directory;
        let added = match self.key_headers {
            KeyHeaders::Replaced(added) if directory.has_shared_token() => Some(added),
            _ if !directory.has_own_tokens() => return Ok(Vec::new()),
            KeyHeaders::Replaced(added) => Some(added),
            KeyHeaders::PassedOn | KeyHeaders::Unused => None,
        };
        // Where no `headers` are set, an API's own key has always been free to equal `auth.token`.
        let holder = |key: &[u8]| {
            directory.holder(key).filter(|holder| holder.caller.is_some() || added.is_some())
        };
        let mut to_drop = Vec::new();
        for (name, value) in &self.head.headers {
            let is_set = added.is_some_and(|added| added.sets(name));
            let is_for_guard = name == PROXY_AUTHORIZATION || name == "herdguard-token";
            if is_for_guard || !(is_set || names_a_key(name.as_str())) {
                continue;
            }
            let Some(holder) = find_key(value.as_bytes(), holder) else { continue };
            if matches!(self.key_headers, KeyHeaders::PassedOn) {
                return Err(OwnAnswer::misplaced_token(&format!("its {name} header")));
            }
            tokens.accept(holder);
            to_drop.extend((!is_set).then(|| name.clone()));
        }
        let mut query = url::form_urlencoded::parse(self.head.uri.query().unwrap_or("").as_bytes());
        let is_key = |name: &str| names_a_key(&name.to_ascii_lowercase());
        if query.any(|(name, value)| is_key(&name) && holder(value.as_bytes()).is_some()) {
            return Err(OwnAnswer::misplaced_token("its query"));
        }
        Ok(to_drop)
    }

    /// A web page cannot know a token, so only a request without one needs the checks for those.
    fn check(&self, tokens: &Tokens<'_>, access: &Access) -> Result<(), Denied> {
        let headers = &self.head.headers;
        let lacks_token = tokens.holder.is_none() && access.needs_token;
        match (self.door, tokens.problem) {
            (Door::Proxy | Door::Tunnel(_), _) if lacks_token => Err(Denied::ProxyToken),
            (_, Some(problem)) => Err(problem),
            _ if lacks_token && access.callers.has_own_tokens() => Err(Denied::CallerToken),
            _ if lacks_token => Err(Denied::Token),
            _ if tokens.holder.is_some() => Ok(()),
            (Door::BaseUrl(_), _) => {
                access.check_tokenless(headers, self.flags, self.head.version == Version::HTTP_2)
            }
            (Door::Proxy, _) => access.check_tokenless_proxy_user(headers),
            (Door::Tunnel(_), _) => Ok(()),
        }
    }
}

/// The tokens that a request has shown so far.
struct Tokens<'a> {
    directory: &'a Directory,
    holder: Option<Holder<'a>>,
    problem: Option<Denied>,
}

impl<'a> Tokens<'a> {
    fn new(directory: &'a Directory) -> Self {
        Self { directory, holder: None, problem: None }
    }

    /// Says whether it is a valid token.
    fn show(&mut self, given: &[u8]) -> bool {
        self.directory.holder(given).map(|holder| self.accept(holder)).is_some()
    }

    fn accept(&mut self, holder: Holder<'a>) {
        match holder.beside(self.holder) {
            Ok(holder) => self.holder = Some(holder),
            Err(problem) => self.problem = Some(problem),
        }
    }

    /// A caller whose token is mistyped or withdrawn must hear of it, and not go on unnamed.
    fn reject(&mut self, problem: Denied) {
        if self.directory.has_own_tokens() {
            self.problem = Some(problem);
        }
    }
}

/// Shows the proxy's password, and gives its user if that is a name.
fn read_login(headers: &HeaderMap, tokens: &mut Tokens<'_>) -> Vec<u8> {
    let Some(value) = headers.get(PROXY_AUTHORIZATION) else { return Vec::new() };
    let credential = Credential::read(value.as_bytes());
    let bearer = || Login { user: Vec::new(), password: credential.key.into() };
    let login = if credential.is_bearer() { Some(bearer()) } else { credential.login() };
    let Some(Login { user, password }) = login else { return Vec::new() };
    // axios sends both as they stand in the URL, still percent-encoded.
    let decoded = |text: &[u8]| percent_decode(text).collect::<Vec<u8>>();
    let mut show =
        |text: &[u8]| !text.is_empty() && (tokens.show(text) || tokens.show(&decoded(text)));
    let has_token = show(&password);
    // A token in the user's place must not become a name, which would be logged.
    if show(&user) {
        return Vec::new();
    }
    let name = if user == NO_NAME { Vec::new() } else { decoded(&user) };
    // Beside a name it may be a filler, as some clients send no user without a password.
    if !has_token && !password.is_empty() && name.is_empty() {
        tokens.reject(Denied::ProxyToken);
    }
    name
}
