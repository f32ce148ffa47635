//! Opening a TCP connection to whichever of a host's addresses answers first.

use std::io::{self, ErrorKind};
use std::net::{Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use herdguard_os::limit_unsent;
use herdguard_runtime::pipeline::Shortage;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::sleep;

/// How long an address has before the next is tried as well (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// Keeps a long, silent call alive in the tables of NATs and load balancers.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, thiserror::Error)]
pub enum DialError {
    #[error("dns error")]
    Lookup(#[source] Arc<io::Error>),
    #[error("tcp connect error")]
    Connect(#[source] Arc<io::Error>),
    #[error("{0}")]
    Local(Shortage),
}

impl DialError {
    pub(super) fn in_lookup(error: io::Error) -> Self {
        blame(error, Self::Lookup)
    }
}

fn blame(error: io::Error, otherwise: fn(Arc<io::Error>) -> DialError) -> DialError {
    Shortage::behind(&error).map_or_else(|| otherwise(error.into()), DialError::Local)
}

pub async fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>, DialError> {
    let found = lookup_host((host, port)).await;
    found.map(Iterator::collect).map_err(DialError::in_lookup)
}

pub async fn connect(addresses: &[SocketAddr]) -> Result<TcpStream, DialError> {
    let mut untried = by_turns(addresses).into_iter();
    let mut tries = FuturesUnordered::new();
    let mut failure = None;
    loop {
        tries.extend(untried.next().map(connect_to));
        let tried = tokio::select! {
            tried = tries.next() => tried,
            () = sleep(HEAD_START), if untried.len() > 0 => continue,
        };
        match tried {
            Some(Ok(stream)) => return Ok(stream),
            // That address might have answered, so the host is not to blame.
            Some(Err(error @ DialError::Local(_))) => failure = Some(error),
            Some(Err(error)) => failure = failure.or(Some(error)),
            None => {
                let nothing = || DialError::Lookup(Arc::new(ErrorKind::NotFound.into()));
                return Err(failure.unwrap_or_else(nothing));
            }
        }
    }
}

/// IPv6 and IPv4 take turns, as one of the two is often broken as a whole.
fn by_turns(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let leads = |it: &SocketAddr| Some(it.is_ipv6()) == addresses.first().map(SocketAddr::is_ipv6);
    let (first, second): (Vec<_>, Vec<_>) = addresses.iter().copied().partition(leads);
    (0..addresses.len()).flat_map(|at| [first.get(at), second.get(at)]).flatten().copied().collect()
}

async fn connect_to(address: SocketAddr) -> Result<TcpStream, DialError> {
    let stream = TcpStream::connect(address).await.map_err(|error| {
        // Without IPv6 the error is that of having no port left. A UDP socket, which sends nothing
        // as it connects, tells the two apart.
        let is_routed = || UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?.connect(address);
        if error.kind() == ErrorKind::AddrNotAvailable && address.is_ipv6() && is_routed().is_err()
        {
            return DialError::Connect(error.into());
        }
        blame(error, DialError::Connect)
    })?;
    // The connection works without these, and one that has already closed fails when it is used.
    let socket = SockRef::from(&stream);
    let _ = stream.set_nodelay(true);
    let _ = socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(TCP_KEEPALIVE));
    limit_unsent(&socket);
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn an_address_that_does_not_answer_does_not_hold_up_the_next() {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let full = socket.listen(1).unwrap();
        let silent = full.local_addr().unwrap();
        let mut queued = Vec::new();
        while let Ok(stream) = timeout(HEAD_START, TcpStream::connect(silent)).await {
            queued.push(stream.unwrap());
        }
        let healthy = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = [silent, healthy.local_addr().unwrap()];
        let stream = timeout(HEAD_START * 40, connect(&addresses)).await.unwrap().unwrap();
        assert_eq!(stream.peer_addr().unwrap(), addresses[1]);
    }
}
