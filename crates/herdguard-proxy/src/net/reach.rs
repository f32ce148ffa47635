//! Where a call may not lead, if its caller has chosen the host.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};

use ipnet::IpNet;

use super::listener::own_addresses;
use super::public;

/// EC2's metadata service over IPv6, which is not in the link-local range.
const EC2_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Barred {
    #[error("herdguard does not pass requests on to its own listeners")]
    OwnListener,
    #[error("herdguard does not pass requests on to link-local addresses")]
    LinkLocal,
    /// It does not give the address, which may be all that the caller is after.
    #[error(
        "herdguard does not let `hosts` reach an address that is not public, such as a loopback, \
         private or link-local one; to call this host, list its network in `allow_networks`"
    )]
    NotPublic,
}

/// `is_local` says that the target is one of this machine's addresses.
fn rule(target: SocketAddr, is_local: bool, listeners: &[SocketAddr]) -> Result<(), Barred> {
    let ip = target.ip().to_canonical();
    let link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip == EC2_METADATA,
    };
    // Connecting to the unspecified address reaches loopback.
    let reaches = |listener: &SocketAddr| {
        let bound = listener.ip().to_canonical();
        let anywhere = bound.is_unspecified() && (is_local || ip.is_loopback());
        listener.port() == target.port() && (bound == ip || ip.is_unspecified() || anywhere)
    };
    if listeners.iter().any(reaches) {
        Err(Barred::OwnListener)
    } else if link_local {
        Err(Barred::LinkLocal)
    } else {
        Ok(())
    }
}

/// For a host that a pattern matches.
pub fn check_public(target: SocketAddr, allowed: &[IpNet]) -> Result<(), Barred> {
    if !public::is_open(target.ip(), allowed) {
        return Err(Barred::NotPublic);
    }
    // `allow_networks` can open a link-local network, but not the guard's own listeners.
    check(target).or_else(|barred| if barred == Barred::LinkLocal { Ok(()) } else { Err(barred) })
}

/// For a host that is not an upstream. It may not be the guard, or a cloud's metadata service.
pub fn check(target: SocketAddr) -> Result<(), Barred> {
    let listeners = own_addresses();
    let shares_port = listeners.iter().any(|listener| listener.port() == target.port());
    // Only an address of this machine can be bound. Nothing is sent.
    let is_local = shares_port && UdpSocket::bind((target.ip().to_canonical(), 0)).is_ok();
    rule(target, is_local, &listeners)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(target: &str, is_local: bool, listener: &str) -> Result<(), Barred> {
        rule(target.parse().unwrap(), is_local, &[listener.parse().unwrap()])
    }

    #[test]
    fn link_local_addresses_are_barred_in_every_spelling() {
        for target in
            ["169.254.169.254:80", "[::ffff:169.254.0.1]:1", "[fe80::1]:443", "[fd00:ec2::254]:80"]
        {
            assert_eq!(judge(target, false, "127.0.0.1:7480"), Err(Barred::LinkLocal), "{target}");
        }
    }

    #[test]
    fn the_guards_own_listeners_are_barred_by_any_of_their_addresses() {
        for (target, is_local, listener) in [
            ("127.0.0.1:7481", true, "127.0.0.1:7481"),
            ("[::ffff:127.0.0.1]:7481", true, "127.0.0.1:7481"),
            ("0.0.0.0:7481", true, "127.0.0.1:7481"),
            ("127.9.9.9:7481", false, "0.0.0.0:7481"),
            ("192.0.2.1:7481", true, "[::]:7481"),
        ] {
            assert_eq!(judge(target, is_local, listener), Err(Barred::OwnListener), "{target}");
        }
    }

    #[test]
    fn other_ports_and_other_machines_are_reached() {
        assert_eq!(judge("127.0.0.1:8000", true, "127.0.0.1:7481"), Ok(()));
        assert_eq!(judge("192.0.2.1:7481", false, "0.0.0.0:7481"), Ok(()));
    }
}
