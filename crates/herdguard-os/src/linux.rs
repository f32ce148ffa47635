//! Linux, where every feature works.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::{fs, io};

use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid,
};
use socket2::Socket;

/// Whether one guard can find another and take its listeners, which needs abstract sockets.
pub const CAN_HAND_OVER: bool = true;

/// With these, a send to a peer that has gone raises no SIGPIPE.
pub const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL;

/// With these, a descriptor that is received is not passed on to child processes.
pub const RECV_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;

/// The kernel gives this id to every user that a user namespace does not map.
const OVERFLOW_UID: u32 = 65534;

/// Each pass of `end_orphans` ends one generation.
const MAX_PASSES: usize = 100;

/// By default the kernel takes megabytes at once, and then no more until much of that has gone. A
/// peer that reads slowly would seem to have stalled. It is only a hint, so it cannot fail.
pub fn limit_unsent(socket: &Socket) {
    let _ = socket.set_tcp_notsent_lowat(128 * 1024);
}

/// Whether a socket that another process opened is listening.
pub fn is_listener(socket: &Socket) -> io::Result<bool> {
    socket.is_listener()
}

/// The address of a Unix socket that has a name and no file.
pub fn abstract_address(name: &[u8]) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(name)
}

/// The names of the abstract sockets in this network namespace. Each connection to a socket is
/// listed under its name too.
pub fn abstract_names() -> io::Result<Vec<String>> {
    let table = fs::read("/proc/self/net/unix")?;
    Ok(abstract_names_in(&String::from_utf8_lossy(&table)))
}

fn abstract_names_in(table: &str) -> Vec<String> {
    table.lines().filter_map(|line| Some(line.split_once(" @")?.1.to_owned())).collect()
}

/// Whether the id that the kernel gives for a socket's peer stands for just one user.
pub fn identifies_one_user(uid: u32) -> bool {
    uid != OVERFLOW_UID
        || fs::read_to_string("/proc/self/uid_map")
            .is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}

/// Whether a SIGINT or SIGQUIT was typed at the terminal, which the kernel shows by naming no sender.
pub fn was_typed(has_sender: bool) -> bool {
    !has_sender
}

/// Lets a command that does not serve have 1,024 open files, which is the usual limit here already.
pub fn allow_usual_open_files() {}

/// A daemon leaves its process group. This has it handed to this process when its parent ends.
///
/// Returns whether `end_orphans` may be called. After a shell's `exec`, this process may have
/// children that are not its to end.
pub fn adopt_orphans() -> bool {
    children().is_empty() && set_child_subreaper(Some(getpid())).is_ok()
}

/// Kills every descendant of this process.
pub fn end_orphans() {
    for _ in 0..MAX_PASSES {
        let mut children = children();
        children.retain(|&child| kill_process(child, Signal::KILL).is_ok());
        if children.is_empty() {
            return;
        }
        for child in children {
            let _ = waitpid(Some(child), WaitOptions::empty());
        }
    }
}

fn children() -> Vec<Pid> {
    let own = std::process::id().to_string();
    let child = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The state and the parent follow the name, which may hold any character.
        let stat = String::from_utf8_lossy(&stat);
        (stat.rsplit_once(')')?.1.split_whitespace().nth(1)? == own).then_some(pid)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sockets_with_a_file_or_no_name_are_not_abstract() {
        let table = [" @herdguard/a/1", " /run/a", "", " @other"]
            .map(|name| format!("0: 2 0 10000 1 1 77{name}\n"));
        assert_eq!(abstract_names_in(&table.concat()), ["herdguard/a/1", "other"]);
    }
}
