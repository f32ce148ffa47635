//! Which addresses belong to the public internet, by IANA's registries of special ones.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

const fn v4([a, b, c, d]: [u8; 4], bits: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), bits)
}

const fn v6([a, b]: [u16; 2], bits: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), bits)
}

const SPECIAL_V4: [Ipv4Net; 15] = [
    v4([0, 0, 0, 0], 8),        // This host
    v4([10, 0, 0, 0], 8),       // Private
    v4([100, 64, 0, 0], 10),    // Carrier-grade NAT
    v4([127, 0, 0, 0], 8),      // Loopback
    v4([168, 63, 129, 16], 32), // Azure's platform, which only its own machines reach
    v4([169, 254, 0, 0], 16),   // Link-local
    v4([172, 16, 0, 0], 12),    // Private
    v4([192, 0, 0, 0], 24),     // Protocol assignments
    v4([192, 0, 2, 0], 24),     // Documentation
    v4([192, 88, 99, 0], 24),   // 6to4 relays
    v4([192, 168, 0, 0], 16),   // Private
    v4([198, 18, 0, 0], 15),    // Benchmarking
    v4([198, 51, 100, 0], 24),  // Documentation
    v4([203, 0, 113, 0], 24),   // Documentation
    v4([224, 0, 0, 0], 3),      // Multicast, reserved and broadcast
];

const GLOBAL_V6: Ipv6Net = v6([0x2000, 0], 3);

const SPECIAL_V6: [Ipv6Net; 4] = [
    v6([0x2001, 0], 23),     // Protocol assignments, with Teredo
    v6([0x2001, 0xdb8], 32), // Documentation
    v6([0x2002, 0], 16),     // 6to4
    v6([0x3fff, 0], 20),     // Documentation
];

/// A network with only IPv6 reaches each IPv4 host at an address in here (RFC 6052).
const NAT64: Ipv6Net = v6([0x64, 0xff9b], 96);

/// Where a connection to `address` ends up.
fn meant(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(ip) if NAT64.contains(&ip) => {
            let [.., a, b, c, d] = ip.octets();
            [a, b, c, d].into()
        }
        other => other,
    }
}

/// Whether it is public, or else in one of the `allowed` networks.
pub fn is_open(address: IpAddr, allowed: &[IpNet]) -> bool {
    let address = meant(address);
    let is_public = match address {
        IpAddr::V4(ip) => !SPECIAL_V4.iter().any(|network| network.contains(&ip)),
        IpAddr::V6(ip) => {
            GLOBAL_V6.contains(&ip) && !SPECIAL_V6.iter().any(|network| network.contains(&ip))
        }
    };
    is_public || allowed.iter().any(|network| network.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(address: &str, allowed: &[&str]) -> bool {
        let allowed: Vec<_> = allowed.iter().map(|network| network.parse().unwrap()).collect();
        is_open(address.parse().unwrap(), &allowed)
    }

    const CLOSED_V4: &str = "0.0.0.0 0.1.2.3 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 \
        127.9.9.9 168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.168.1.1 \
        198.19.0.1 224.0.0.1 240.0.0.1 255.255.255.255";

    #[test]
    fn an_ipv4_address_that_is_not_public_is_closed_in_every_ipv6_form() {
        for address in CLOSED_V4.split(' ') {
            for prefix in ["", "::ffff:", "::", "::ffff:0:", "64:ff9b::", "64:ff9b:1::"] {
                assert!(!open(&format!("{prefix}{address}"), &[]), "{prefix}{address}");
            }
        }
    }

    #[test]
    fn ipv6_is_closed_outside_global_unicast_and_in_its_tunnels() {
        let closed = ":: ::1 fe80::1 fec0::1 fc00::1 fd00:ec2::254 ff02::1 2002:7f00:1:: 2001::1";
        for address in closed.split(' ') {
            assert!(!open(address, &[]), "{address}");
        }
    }

    #[test]
    fn the_neighbours_of_those_networks_are_open() {
        let public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 \
            223.255.255.255 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2001:200::1 2600::1";
        for address in public.split(' ') {
            assert!(open(address, &[]), "{address}");
        }
    }

    #[test]
    fn an_allowed_network_opens_only_itself() {
        let allowed = ["10.1.0.0/16", "fd00::/16"];
        for address in ["10.1.2.3", "::ffff:10.1.2.3", "fd00::1"] {
            assert!(open(address, &allowed), "{address}");
        }
        for address in ["10.2.0.1", "127.0.0.1", "fd01::1"] {
            assert!(!open(address, &allowed), "{address}");
        }
        assert!(!open("::ffff:127.0.0.1", &["::/0"]));
    }
}
