//! macOS, with nothing that another Unix lacks. `linux.rs` gives each item's contract.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::net::SocketAddr;

use rustix::net::{RecvFlags, SendFlags};
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;
use socket2::Socket;

pub const CAN_HAND_OVER: bool = false;

// Only a handover uses these two.
pub const SEND_FLAGS: SendFlags = SendFlags::empty();
pub const RECV_FLAGS: RecvFlags = RecvFlags::empty();

/// socket2 has this option only for Linux.
pub fn limit_unsent(_socket: &Socket) {}

/// macOS defines `SO_ACCEPTCONN`, but does not let it be read.
pub fn is_listener(_socket: &Socket) -> io::Result<bool> {
    Err(only_on_linux("inherited sockets"))
}

pub fn abstract_address(_name: &[u8]) -> io::Result<SocketAddr> {
    Err(only_on_linux("abstract sockets"))
}

pub fn abstract_names() -> io::Result<Vec<String>> {
    Err(only_on_linux("abstract sockets"))
}

/// There are no user namespaces.
pub fn identifies_one_user(_uid: u32) -> bool {
    true
}

/// macOS does not promise that a typed signal has no sender. So any counts as typed while this
/// process is in the terminal's foreground group, which is the group that a typed one goes to.
pub fn was_typed(_has_sender: bool) -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}

/// The usual limit here is 256. If it cannot be raised, a small run still works.
pub fn allow_usual_open_files() {
    let _ = rlimit::increase_nofile_limit(1024);
}

/// There are no subreapers: an orphan always goes to launchd.
pub fn adopt_orphans() -> bool {
    false
}

pub fn end_orphans() {}

fn only_on_linux(what: &str) -> io::Error {
    io::Error::new(ErrorKind::Unsupported, format!("{what} work only on Linux"))
}
