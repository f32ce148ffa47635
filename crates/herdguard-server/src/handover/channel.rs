//! The connection between two guards: lines of JSON, with descriptors beside them.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use herdguard_os::{RECV_FLAGS, SEND_FLAGS, identifies_one_user};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage, recvmsg,
    sendmsg,
};
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout, timeout_at};

use crate::alerts::Saved;

const SEND_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_MESSAGE: usize = 256 << 20;

/// The two guards may be of different versions, so a field that is added needs a default.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// Without `replace`, only a guard that is stopping makes an offer.
    Ask {
        replace: bool,
    },
    /// The guard is not stopping.
    Running,
    /// The asker is another user.
    Forbidden,
    /// It comes with a descriptor for each listener, in the same order.
    Offer {
        listeners: Vec<Offered>,
        is_stopping: bool,
    },
    Ready,
    Done,
    /// `Ready` did not come in time, and the old guard carries on.
    Cancelled,
    Alerts(Saved),
}

#[derive(Serialize, Deserialize)]
pub struct Offered {
    pub purpose: String,
    pub is_activated: bool,
}

pub struct Channel {
    stream: UnixStream,
    /// The other process and its user, as the kernel gives them. The process is 0 if it is in
    /// another PID namespace.
    pub pid: i32,
    pub uid: u32,
    unread: Vec<u8>,
    /// Those that have come so far.
    pub descriptors: Vec<OwnedFd>,
}

impl Channel {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        let peer = stream.peer_cred()?;
        let (pid, uid) = (peer.pid().unwrap_or_default(), peer.uid());
        Ok(Self { stream, pid, uid, unread: Vec::new(), descriptors: Vec::new() })
    }

    pub fn is_same_user_or_root(&self) -> bool {
        self.uid == 0 || (self.uid == geteuid().as_raw() && identifies_one_user(self.uid))
    }

    /// For the messages of a few bytes, for which the socket always has room. If the other process
    /// has gone, the next `receive` says so.
    pub fn tell(&self, message: &Message) {
        if let Ok(line) = encode(message) {
            let _ = rustix::net::send(&self.stream, &line, SEND_FLAGS);
        }
    }

    pub async fn send(&mut self, message: &Message) -> io::Result<()> {
        timeout(SEND_TIMEOUT, self.stream.write_all(&encode(message)?)).await?
    }

    /// A descriptor needs a byte to travel with. That is a space, which JSON ignores.
    pub async fn send_descriptor(&self, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [descriptor]);
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
            sendmsg(&self.stream, &[IoSlice::new(b" ")], &mut control, SEND_FLAGS)?;
            Ok(())
        };
        timeout(SEND_TIMEOUT, self.stream.async_io(Interest::WRITABLE, send)).await?
    }

    /// Cancelling it loses nothing.
    pub async fn receive(&mut self, deadline: Instant) -> io::Result<Message> {
        let mut searched = 0;
        loop {
            if let Some(at) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = self.unread.drain(..=searched + at).collect();
                return serde_json::from_slice(&line)
                    .map_err(|error| io::Error::new(ErrorKind::InvalidData, error));
            }
            searched = self.unread.len();
            if searched > MAX_MESSAGE {
                return Err(io::Error::new(ErrorKind::InvalidData, "its message is too long"));
            }
            timeout_at(deadline, self.read_more()).await??;
        }
    }

    async fn read_more(&mut self) -> io::Result<()> {
        let read = || {
            let mut bytes = [0; 16 * 1024];
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let buffers = &mut [IoSliceMut::new(&mut bytes)];
            let length = recvmsg(&self.stream, buffers, &mut control, RECV_FLAGS)?.bytes;
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                    self.descriptors.extend(descriptors);
                }
            }
            self.unread.extend(bytes.iter().take(length));
            match length {
                0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "it has ended")),
                _ => Ok(()),
            }
        };
        self.stream.async_io(Interest::READABLE, read).await
    }
}

fn encode(message: &Message) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

pub fn unexpected() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it sent a message out of turn")
}
