//! Mending sloppy HTTP/1 heads: the result does not depend on how the bytes arrive, and the body is
//! left alone.

#![no_main]

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use percent_encoding::percent_decode;
use tokio::io::{AsyncRead, ReadBuf};

use self::net::mending::{Inspection, Mender, Mending};

#[allow(dead_code)]
#[path = "../../crates/herdguard-proxy/src/net"]
mod net {
    pub mod mending;
}
#[path = "../../crates/herdguard-proxy/src/message/sloppy.rs"]
mod sloppy;

/// It has all that would be mended in a head.
const BODY: &[u8] = b"\0<\xff>\r\nTransfer-Encoding: identity\r\n\r\n";

struct Pieces<'a>(std::slice::Chunks<'a, u8>);

impl AsyncRead for Pieces<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        buffer.put_slice(self.0.next().unwrap_or_default());
        Poll::Ready(Ok(()))
    }
}

fn mended(mender: Mender, bytes: &[u8], size: usize) -> Vec<u8> {
    let is_due = Arc::new(true.into());
    let mut stream = Mending::new(Pieces(bytes.chunks(size)), mender, usize::MAX, is_due);
    let (mut all, mut space) = (Vec::new(), vec![0; size]);
    loop {
        let mut buffer = ReadBuf::new(&mut space);
        let cx = &mut Context::from_waker(Waker::noop());
        assert!(matches!(Pin::new(&mut stream).poll_read(cx, &mut buffer), Poll::Ready(Ok(()))));
        if buffer.filled().is_empty() {
            return all;
        }
        all.extend(buffer.filled());
    }
}

libfuzzer_sys::fuzz_target!(|head: &[u8]| {
    let message = [head, b"\r\n\r\n", BODY].concat();
    for mender in [sloppy::request_line, sloppy::response_head] {
        let whole = mended(mender, &message, message.len());
        assert!(whole.ends_with(BODY));
        for size in [1, head.len() % 23 + 2] {
            assert_eq!(mended(mender, &message, size), whole, "in pieces of {size}");
        }
    }

    if let Inspection::Replace { length, with, .. } = sloppy::request_line(&message, 0) {
        assert!(percent_decode(&with).eq(percent_decode(&message[..length])));
        assert!(!str::from_utf8(&with).unwrap().contains(['<', '>']));
    }
    // A lone NUL stands for a head that must be refused.
    if let Inspection::Replace { with, .. } = sloppy::response_head(&message, 0)
        && with != [0]
    {
        let text = String::from_utf8_lossy(&with).replace("\r\n", "\n");
        assert!(!text.contains(|it: char| it.is_ascii_control() && !"\t\n".contains(it)));
    }
});
