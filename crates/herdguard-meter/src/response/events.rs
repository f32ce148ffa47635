//! Decides which events of a response are worth parsing, and parses those into a [`Report`].

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::eventstream::Frame;
use super::report::{Node, Report};
use super::sse::{DataLines, Part};
use super::text;
use crate::endpoint::Api;
use crate::json::{Cursor, Scanner};

/// So many events are parsed in search of the model. Azure's first has an empty name.
const OPENING_EVENTS: u8 = 3;

pub(super) struct EventReader {
    api: Api,
    report: Report,
    scanner: Scanner<Node>,
    lines: DataLines,
    opening_events_left: u8,
    was_usage_only: bool,
    /// A chunk of InvokeModel, out of its base64.
    decoded: Vec<u8>,
}

impl EventReader {
    pub(super) fn new(api: Api, report: Report) -> Self {
        Self {
            api,
            report,
            scanner: Scanner::new(),
            lines: DataLines::START,
            opening_events_left: OPENING_EVENTS,
            was_usage_only: false,
            decoded: Vec::new(),
        }
    }

    /// Reads a part of a body that is not a stream of events.
    pub(super) fn read_body(&mut self, bytes: &[u8]) {
        self.report.seen.add_bytes(bytes.len());
        self.scanner.feed(bytes, &mut self.report);
    }

    /// Returns the part's bytes, or none if they belong to an event that has only usage.
    #[inline]
    pub(super) fn read_sse<'a>(&mut self, part: Part<'a>) -> &'a [u8] {
        let bytes = match part {
            Part::Event(event) => {
                self.was_usage_only = false;
                if self.is_worth_parsing(event) {
                    self.parse_data(event);
                    self.was_usage_only = self.end_event();
                }
                self.report.seen.add_event(text::output_bytes(self.api, event));
                event
            }
            Part::Piece { bytes, is_last } => {
                self.was_usage_only = false;
                // The long events of Responses repeat the request or the deltas.
                if self.api != Api::Responses {
                    self.report.seen.add_bytes(bytes.len());
                }
                self.parse_data(bytes);
                if is_last {
                    self.end_event();
                }
                bytes
            }
            Part::LineFeed => b"\n",
        };
        if self.was_usage_only { &[] } else { bytes }
    }

    pub(super) fn read_aws(&mut self, frame: Frame<'_>) {
        match frame {
            Frame::Skipped(length) => self.report.seen.add_bytes(length),
            Frame::Payload(payload) if self.api == Api::InvokeModel => {
                let mut chunk = std::mem::take(&mut self.decoded);
                chunk.clear();
                Cursor::new(payload).object(|cursor, key| {
                    if key == b"bytes"
                        && BASE64_STANDARD.decode_vec(cursor.text(), &mut chunk).is_err()
                    {
                        chunk.clear();
                    }
                });
                self.read_json_event(&chunk);
                self.decoded = chunk;
            }
            Frame::Payload(payload) => self.read_json_event(payload),
        }
    }

    pub(super) fn finish(mut self) -> Report {
        self.report.end_document();
        self.report
    }

    fn read_json_event(&mut self, event: &[u8]) {
        if self.is_worth_parsing(event) {
            self.scanner.feed(event, &mut self.report);
            self.end_event();
        }
        self.report.seen.add_event(text::output_bytes(self.api, event));
    }

    #[inline]
    fn is_worth_parsing(&mut self, event: &[u8]) -> bool {
        if self.opening_events_left > 0 && self.report.model.is_none() && event.contains(&b'{') {
            self.opening_events_left -= 1;
            return true;
        }
        text::may_have_usage(self.api, event)
    }

    fn parse_data(&mut self, bytes: &[u8]) {
        self.lines.feed(bytes, |data| self.scanner.feed(data, &mut self.report));
    }

    /// Returns whether the event had only usage.
    fn end_event(&mut self) -> bool {
        self.scanner.reset();
        self.lines = DataLines::START;
        self.report.end_document();
        std::mem::take(&mut self.report.has_usage_only_document)
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.scanner.capacity() + self.decoded.capacity()
    }
}
