//! Reading a bill from a response as it passes: a model's tokens, or another API's units.

use std::sync::Arc;
use std::time::SystemTime;

use herdguard_core::{Bill, Ending};
use herdguard_meter::{BodyEnd, Meter, PointerReader, Quote, UsageReader};

use super::body::Gauge;

pub(super) struct TokenGauge {
    pub meter: Arc<Meter>,
    pub quote: Arc<Quote>,
    pub reader: UsageReader,
}

impl Gauge for TokenGauge {
    fn see(&mut self, content: &[u8], rest: Option<&mut Vec<u8>>) {
        match rest {
            Some(rest) => self.reader.see_and_strip(content, rest),
            None => self.reader.see(content),
        }
    }

    fn flush(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        self.reader.flush(&mut rest);
        rest
    }

    fn bill(self: Box<Self>, ending: Ending) -> Bill {
        let ending = match ending {
            Ending::Completed => BodyEnd::Complete,
            Ending::StreamError(_) => BodyEnd::Failed,
            Ending::Left | Ending::CutOff | Ending::BadRequest => BodyEnd::Cut,
        };
        self.meter.bill(&self.quote, self.reader, ending, SystemTime::now())
    }
}

impl Gauge for PointerReader {
    fn see(&mut self, content: &[u8], _: Option<&mut Vec<u8>>) {
        Self::see(self, content);
    }

    fn bill(self: Box<Self>, _: Ending) -> Bill {
        Bill { units: self.units(), ..Bill::default() }
    }
}
