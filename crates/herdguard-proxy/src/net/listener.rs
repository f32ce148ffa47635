//! Accepting connections, up to a limit.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use herdguard_os::limit_unsent;
use herdguard_runtime::pipeline::Shortage;
use hyper::server::conn::http1::Builder;
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::net::alarm::Alarms;
use crate::net::inherited::Inherited;

const BACKLOG: i32 = 4096;
pub const MAX_HEAD: usize = 64 * 1024;

/// In a request or a response. hyper's own limit, 100, is less than clients and servers take.
pub const MAX_HEADERS: usize = 1000;

/// A connection keeps the buffer that its largest body has grown.
const MAX_BUFFER: usize = 2 * MAX_HEAD;

/// Also the idle time between requests. It is longer than clients keep a connection, since one
/// that the guard closes as a client reuses it is a network error.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(300);

/// Accepting fails when descriptors run out, and trying again at once would spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Where this process listens.
static OWN: Mutex<Vec<SocketAddr>> = Mutex::new(Vec::new());

pub fn own_addresses() -> Vec<SocketAddr> {
    OWN.lock().clone()
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen for {purpose} on {address}: {cause}{}", advice(cause))]
pub struct ListenError {
    address: SocketAddr,
    purpose: String,
    pub cause: io::Error,
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => {
            "; stop what is using it, choose with --listen and --admin, or take over from a \
             running guard with --replace"
        }
        _ => "",
    }
}

pub struct Listener {
    socket: TcpListener,
    pub purpose: String,
    /// systemd holds the socket too, so it stays open after this process has ended.
    pub is_activated: bool,
}

impl Listener {
    /// Uses the inherited socket for `address` if there is one, and otherwise binds a new one.
    pub fn open(
        address: SocketAddr,
        purpose: &str,
        inherited: &mut Inherited,
    ) -> Result<Self, ListenError> {
        let purpose = purpose.to_owned();
        let (socket, is_activated) = match inherited.take(address, &purpose) {
            Some(held) => (Ok(held.socket), held.is_activated),
            None => (bind(address, &inherited.on_port(address.port())), false),
        };
        let registered = socket.and_then(|socket| {
            socket.set_nonblocking(true)?;
            // The connections that it accepts inherit this.
            limit_unsent(&socket);
            TcpListener::from_std(socket.into())
        });
        match registered {
            Ok(socket) => {
                OWN.lock().extend(socket.local_addr());
                Ok(Self { socket, purpose, is_activated })
            }
            Err(cause) => Err(ListenError { address, purpose, cause }),
        }
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn announce(&self, is_tls: bool) {
        let scheme = if is_tls { "https" } else { "http" };
        if let Ok(address) = self.address() {
            tracing::info!("listening for {} on {scheme}://{address}", self.purpose);
        }
    }

    /// Hands over each connection with one of the permits in `room`.
    pub async fn accept(
        self: Arc<Self>,
        room: Arc<Semaphore>,
        mut serve: impl FnMut(TcpStream, OwnedSemaphorePermit),
    ) {
        let mut failing = false;
        while let Ok(permit) = Arc::clone(&room).acquire_owned().await {
            match self.socket.accept().await {
                Ok((socket, _)) => {
                    failing = false;
                    // It fails only on a socket that is already closed.
                    let _ = socket.set_nodelay(true);
                    serve(socket, permit);
                }
                Err(error) => {
                    if let Some(shortage) = Shortage::behind(&error) {
                        shortage.warn();
                    } else if !std::mem::replace(&mut failing, true) {
                        tracing::warn!("cannot accept a connection for {}: {error}", self.purpose);
                    }
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }
}

/// `outgoing` are the previous guard's sockets on the same port. Linux lets 0.0.0.0 be bound beside
/// 127.0.0.1 only while both sockets have `SO_REUSEPORT`.
fn bind(address: SocketAddr, outgoing: &[&Socket]) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    let share_port = |on| {
        outgoing.iter().try_for_each(|old| old.set_reuse_port(on).and(socket.set_reuse_port(on)))
    };
    share_port(true)?;
    let listening = socket.bind(&address.into()).and_then(|()| socket.listen(BACKLOG));
    share_port(false)?;
    listening.map(|()| socket)
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let closed = self.address().ok();
        OWN.lock().retain(|&address| Some(address) != closed);
    }
}

/// The limits that every listener puts on a request's head.
pub fn http1(alarms: Alarms) -> Builder {
    let mut builder = Builder::new();
    builder
        .timer(alarms)
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD)
        .max_headers(MAX_HEADERS)
        .max_buf_size(MAX_BUFFER);
    builder
}
