//! The one place that sees every byte of a response on its way to the caller.

use std::io;

use bytes::Bytes;
use herdguard_core::{Answer, Bill, Ending, EventScanner, classify_grpc};
use http::HeaderMap;

use super::decode::{Coding, codings};
use super::unpack::Unpacker;

/// What has been learnt from a response's body so far. It holds no byte back, unless its gauge is
/// taking an event out.
pub struct Tap {
    is_grpc: bool,
    has_data: bool,
    grpc_status: Option<Answer>,
    /// Set for a body whose content is read.
    content: Option<Box<Content>>,
}

struct Content {
    unpacker: Option<Unpacker>,
    /// Its coding is unknown or damaged, so no more of it can be read.
    is_unreadable: bool,
    events: Option<EventScanner>,
    gauge: Option<Box<dyn Gauge>>,
    /// The caller gets what the gauge leaves of the content, and not the bytes that came.
    is_edited: bool,
}

/// Reads what a call has used from the content of its response.
pub(in crate::pipeline) trait Gauge: Send {
    /// With `rest`, it adds to that all but the event which the guard asked for.
    fn see(&mut self, content: &[u8], rest: Option<&mut Vec<u8>>);

    /// What it is holding back.
    fn flush(&mut self) -> Vec<u8> {
        Vec::new()
    }

    fn bill(self: Box<Self>, ending: Ending) -> Bill;
}

/// What to look for in a response's content.
pub(in crate::pipeline) struct Reading {
    /// An error among the events of a stream.
    pub events: bool,
    pub gauge: Option<Box<dyn Gauge>>,
    /// The guard has asked the stream for its usage, and the caller has not.
    pub strips_usage: bool,
}

impl Content {
    /// Gives what the caller is to get, if that is not `data` itself.
    fn see(&mut self, data: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let Self { unpacker, events, gauge, .. } = self;
        let mut rest = self.is_edited.then(|| Vec::with_capacity(data.len()));
        let mut read = |content: &[u8]| {
            if let Some(events) = events {
                events.see(content);
            }
            if let Some(gauge) = gauge {
                gauge.see(content, rest.as_mut());
            }
        };
        match unpacker {
            _ if self.is_unreadable => {}
            Some(unpacker) => self.is_unreadable = unpacker.unpack(data, read).is_err(),
            None => read(data),
        }
        if self.is_unreadable && self.is_edited {
            return Err(io::Error::other("the response's content coding is damaged"));
        }
        Ok(rest)
    }
}

impl Tap {
    pub(super) fn new(is_grpc: bool) -> Self {
        Self { is_grpc, has_data: false, grpc_status: None, content: None }
    }

    pub(super) fn reading(headers: &HeaderMap, reading: Reading) -> Self {
        let Reading { events, gauge, strips_usage } = reading;
        let (coding, is_unreadable) = match codings(headers).as_deref() {
            Some([]) => (None, false),
            // Their windows can take megabytes for each open stream, which only a bill is worth.
            Some([Coding::Brotli | Coding::Zstd]) if gauge.is_none() => (None, true),
            Some(&[coding]) => (Some(coding), false),
            _ => (None, true),
        };
        let content = Content {
            unpacker: coding.map(Unpacker::new),
            is_unreadable,
            events: events.then(EventScanner::default),
            gauge,
            is_edited: strips_usage && !is_unreadable,
        };
        Self { content: Some(Box::new(content)), ..Self::new(false) }
    }

    /// Whether the caller gets unpacked content, of another length than the response's head says.
    pub(super) fn is_editing(&self) -> bool {
        self.content.as_ref().is_some_and(|content| content.is_edited)
    }

    pub(super) fn note_data(&mut self, data: &[u8]) {
        self.has_data |= !data.is_empty();
    }

    /// Sees the data, and makes it what the caller is to get.
    pub(super) fn pass(&mut self, data: &mut Bytes) -> io::Result<()> {
        self.note_data(data);
        if let Some(content) = &mut self.content
            && let Some(rest) = content.see(data)?
        {
            *data = rest.into();
        }
        Ok(())
    }

    /// The last of an edited body.
    pub(super) fn flush(&mut self) -> Bytes {
        let content = self.content.as_mut().filter(|content| content.is_edited);
        content.and_then(|it| it.gauge.as_mut()).map_or_else(Bytes::new, |it| it.flush().into())
    }

    pub(super) fn see_trailers(&mut self, trailers: &HeaderMap) {
        if self.is_grpc {
            self.grpc_status = classify_grpc(&[], trailers);
        }
    }

    pub(super) fn is_grpc(&self) -> bool {
        self.is_grpc
    }

    pub fn has_data(&self) -> bool {
        self.has_data
    }

    /// How a response ended, given how its bytes did. An SDK hangs up on reading an error, and a
    /// server may break off after writing one.
    pub(super) fn ending(&self, ending: Ending) -> Ending {
        if let Some(error) = self.content.as_ref().and_then(|it| it.events.as_ref()?.error()) {
            Ending::StreamError(error)
        } else if self.is_grpc && self.grpc_status.is_none() && ending == Ending::Completed {
            Ending::CutOff
        } else {
            ending
        }
    }

    /// The bill, the first time that it is asked for, of a response whose bytes have ended so.
    pub(super) fn take_bill(&mut self, ending: Ending) -> Option<Bill> {
        let ending = self.ending(ending);
        let content = self.content.as_mut()?;
        Some(content.gauge.take()?.bill(if content.is_unreadable {
            Ending::CutOff
        } else {
            ending
        }))
    }

    /// Tells the watcher that the bytes have ended so.
    pub(super) fn end(&mut self, watcher: &mut dyn Watcher, ending: Ending) {
        watcher.on_end(self.ending(ending), self.take_bill(ending));
    }

    pub fn grpc_status(&self) -> Option<Answer> {
        self.grpc_status
    }
}

/// Acts on what a [`Tap`] learns. Only its first `on_end` counts.
pub trait Watcher: Send {
    fn on_frame(&mut self, tap: &Tap);
    fn on_end(&mut self, ending: Ending, bill: Option<Bill>);
}
