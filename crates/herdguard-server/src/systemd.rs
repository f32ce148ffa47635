//! What systemd passes in and is told: see sd_listen_fds(3) and sd_notify(3).

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use herdguard_proxy::Inherited;
use listenfd::ListenFd;
use tracing::warn;

use crate::error::ServeError;

const MAX_SOCKETS: u32 = 65_536;

/// Takes the sockets that `LISTEN_FDS` names, and removes that from the environment.
pub fn activated_sockets() -> Result<Inherited, ServeError> {
    let mut inherited = Inherited::default();
    // listenfd would also take variables that were left over from another program, and any count.
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    if number("LISTEN_PID") != Some(std::process::id())
        || number("LISTEN_FDS").is_none_or(|count| count > MAX_SOCKETS)
    {
        return Ok(inherited);
    }
    let mut passed = ListenFd::from_env();
    for index in 0..passed.len() {
        let added = passed.take_tcp_listener(index).and_then(|socket| match socket {
            Some(socket) => inherited.add(socket.into(), String::new(), true),
            None => Ok(()),
        });
        added.map_err(|why| {
            ServeError::Setup(format!(
                "cannot use a socket from systemd: {why}; the socket unit must have only \
                 ListenStream= with IP addresses, and Accept=no"
            ))
        })?;
    }
    Ok(inherited)
}

/// Does nothing unless systemd has asked for notifications.
pub fn notify(state: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let send = || -> io::Result<usize> {
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => herdguard_os::abstract_address(name),
            None => SocketAddr::from_pathname(&name),
        }?;
        UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address)
    };
    if let Err(error) = send() {
        warn!("cannot tell systemd {state}: {error}");
    }
}
