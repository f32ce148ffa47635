//! Listening sockets that another process opened: systemd, or the previous guard.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use socket2::Socket;

/// Those that no listener takes are closed with it.
#[derive(Default)]
pub struct Inherited(Vec<InheritedSocket>);

pub(super) struct InheritedSocket {
    pub socket: Socket,
    pub is_activated: bool,
    address: SocketAddr,
    purpose: String,
}

impl Inherited {
    /// The address is read from the socket, so the sender cannot pass one off as another.
    pub fn add(&mut self, socket: OwnedFd, purpose: String, is_activated: bool) -> io::Result<()> {
        let socket = Socket::from(socket);
        let listens = herdguard_os::is_listener(&socket)?;
        let Some(address) = socket.local_addr()?.as_socket().filter(|_| listens) else {
            return Err(io::Error::other("it is not a listening TCP socket"));
        };
        self.0.push(InheritedSocket { socket, is_activated, address, purpose });
        Ok(())
    }

    /// A socket of systemd's that no listener has taken. Calls to it would wait for ever.
    pub fn unused_activated(&self) -> Option<SocketAddr> {
        self.0.iter().find(|held| held.is_activated).map(|held| held.address)
    }

    /// Port 0 keeps the port that the previous guard had for the same purpose.
    pub(super) fn take(&mut self, address: SocketAddr, purpose: &str) -> Option<InheritedSocket> {
        let index = self.0.iter().position(|held| match address.port() {
            0 => held.address.ip() == address.ip() && held.purpose == purpose,
            _ => held.address == address,
        })?;
        Some(self.0.remove(index))
    }

    pub(super) fn on_port(&self, port: u16) -> Vec<&Socket> {
        self.0.iter().filter(|held| held.address.port() == port).map(|held| &held.socket).collect()
    }
}
