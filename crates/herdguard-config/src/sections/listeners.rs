//! The checks that span every address on which the guard listens.

use std::collections::HashMap;
use std::net::SocketAddr;

use url::Url;

use crate::address::{listener, points_at};
use crate::fault::Fault;
use crate::reader::Reader;
use crate::units::Invalid;
use crate::yaml::Node;

pub(super) struct Listeners {
    has_auth: bool,
    /// Each fixed port, with its address and the setting that asks for it.
    ports: HashMap<u16, (SocketAddr, String)>,
}

impl Listeners {
    pub fn new(has_auth: bool) -> Self {
        Self { has_auth, ports: HashMap::new() }
    }

    pub fn add_default(&mut self, owner: &str, address: SocketAddr) {
        self.ports.insert(address.port(), (address, format!("the default {owner}")));
    }

    pub fn add(&mut self, reader: &mut Reader, owner: &str, node: &Node) -> Option<SocketAddr> {
        let address = reader.value(node, listener)?;
        if !self.has_auth && !address.ip().to_canonical().is_loopback() {
            let message = format!("{owner} is open to other machines, and `auth` is not set");
            let help = "in the configuration file, add `auth: {token: \"${TOKEN}\"}`, or \
                        `auth: none` if the network is trusted";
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
