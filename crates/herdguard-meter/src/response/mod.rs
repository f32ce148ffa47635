//! Reads the usage out of a response as it passes, in bounded memory.

mod events;
mod eventstream;
mod report;
mod sse;
#[cfg(test)]
mod tests;
mod text;
mod usage;

use std::fmt;

use http::HeaderMap;
use http::header::CONTENT_TYPE;

use self::events::EventReader;
use self::eventstream::FrameSplitter;
pub(crate) use self::report::{Progress, Report};
use self::sse::EventSplitter;
use crate::endpoint::Api;

/// Is fed the decoded body of a response, split anywhere.
pub struct UsageReader {
    framing: Framing,
    events: EventReader,
}

enum Framing {
    Json,
    Sse(EventSplitter),
    Aws(FrameSplitter),
}

impl UsageReader {
    pub(crate) fn new(api: Api, headers: &HeaderMap) -> Self {
        let content_type = headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
        let is = |name: &str| {
            let start = content_type.trim_ascii_start().get(..name.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(name.as_bytes()))
        };
        let framing = if is("text/event-stream") {
            Framing::Sse(EventSplitter::default())
        } else if is("application/vnd.amazon.eventstream") {
            Framing::Aws(FrameSplitter::default())
        } else {
            Framing::Json
        };
        let mut report = Report::new(!matches!(framing, Framing::Json));
        if api == Api::InvokeModel {
            report.read_bedrock_headers(headers);
        }
        Self { framing, events: EventReader::new(api, report) }
    }

    pub fn see(&mut self, bytes: &[u8]) {
        match &mut self.framing {
            Framing::Json => self.events.read_body(bytes),
            Framing::Sse(splitter) => splitter.split(bytes, |part| {
                self.events.read_sse(part);
            }),
            Framing::Aws(splitter) => splitter.split(bytes, |frame| self.events.read_aws(frame)),
        }
    }

    /// In place of [`Self::see`], when the guard asked for usage: appends to `out` all but the
    /// extra event that has only usage.
    ///
    /// It holds back an event that is not complete yet, unless it is too long to be that event.
    pub fn see_and_strip(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        if let Framing::Sse(splitter) = &mut self.framing {
            splitter.split(bytes, |part| out.extend_from_slice(self.events.read_sse(part)));
        } else {
            self.see(bytes);
            out.extend_from_slice(bytes);
        }
    }

    /// Appends what [`Self::see_and_strip`] still holds at the end of the body.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        if let Framing::Sse(splitter) = &mut self.framing {
            splitter.finish(|part| out.extend_from_slice(self.events.read_sse(part)));
        }
    }

    pub(crate) fn finish(mut self) -> Report {
        self.flush(&mut Vec::new());
        self.events.finish()
    }
}

/// Its buffers hold parts of the answer, which must never be printed.
impl fmt::Debug for UsageReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UsageReader").finish_non_exhaustive()
    }
}
