//! The checks that span every address on which the guard listens.

use std::collections::HashMap;
use std::net::SocketAddr;

use url::Url;

use super::access::Auth;
use crate::address::{listener, points_at};
use crate::fault::Fault;
use crate::reader::Reader;
use crate::units::Invalid;
use crate::yaml::Node;

/// Why a listener must stay on loopback.
struct Lack {
    problem: &'static str,
    help: &'static str,
}

const NO_AUTH: Lack = Lack {
    problem: "`auth` is not set",
    help: "in the configuration file, add `auth: {token: \"${TOKEN}\"}`, or `auth: none` if the \
           network is trusted",
};

const NO_CALLER_TOKEN: Lack = Lack {
    problem: "a call needs no token",
    help: "add `auth.token`; or give every caller a `token`, and `callers.default` the setting \
           `upstreams: []`",
};

pub(super) struct Listeners {
    /// Whether the settings say who may make calls.
    covers_callers: bool,
    /// The same for the admin API.
    covers_admin: bool,
    /// Each fixed port, with its address and the setting that asks for it.
    ports: HashMap<u16, (SocketAddr, String)>,
}

impl Listeners {
    pub fn new(auth: &Auth, callers_need_token: bool) -> Self {
        Self {
            covers_callers: auth.covers_callers || callers_need_token,
            covers_admin: auth.covers_admin,
            ports: HashMap::new(),
        }
    }

    pub fn add_default(&mut self, owner: &str, address: SocketAddr) {
        self.ports.insert(address.port(), (address, format!("the default {owner}")));
    }

    /// Adds a listener for callers.
    pub fn add(&mut self, reader: &mut Reader, owner: &str, node: &Node) -> Option<SocketAddr> {
        let lack = if self.covers_admin { NO_CALLER_TOKEN } else { NO_AUTH };
        self.take_port(reader, owner, node, (!self.covers_callers).then_some(lack))
    }

    pub fn add_admin(&mut self, reader: &mut Reader, node: &Node) -> Option<SocketAddr> {
        self.take_port(reader, "`admin`", node, (!self.covers_admin).then_some(NO_AUTH))
    }

    fn take_port(
        &mut self,
        reader: &mut Reader,
        owner: &str,
        node: &Node,
        lack: Option<Lack>,
    ) -> Option<SocketAddr> {
        let address = reader.value(node, listener)?;
        if let Some(Lack { problem, help }) = lack
            && !address.ip().to_canonical().is_loopback()
        {
            let message = format!("{owner} is open to other machines, and {problem}");
            reader.report_at(node, Fault::new("auth-required", message).help(help));
        }
        if let Some((_, other)) = self.ports.get(&address.port()) {
            let fault = Fault::new("conflict", format!("{owner} has the same port as {other}"));
            reader.report_at(node, fault.help("give each listener a port of its own"));
        } else if address.port() != 0 {
            self.ports.insert(address.port(), (address, owner.to_owned()));
        }
        Some(address)
    }

    /// Refuses an upstream that is the guard itself, whose calls would go round and round.
    pub fn check_target(&self, reader: &mut Reader, node: &Node, url: &Url) {
        let found = url.port_or_known_default().and_then(|port| self.ports.get(&port));
        if let Some((_, owner)) = found.filter(|(address, _)| points_at(url, *address)) {
            let invalid = Invalid::new(format!("points at the guard itself, on {owner}"));
            reader.invalid(node, invalid.help("give the URL of the API that the guard is to call"));
        }
    }
}
