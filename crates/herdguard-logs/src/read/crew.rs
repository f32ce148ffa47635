//! Parses blocks on other threads, and gives them back in the order that they were read.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, Scope};

use super::batch::{Batch, BlockParser};
use crate::Options;

/// One thread reads and sorts, and it could not keep more than these busy.
const MAX_THREADS: usize = 4;

/// The blocks that may be out at once: enough to keep parsing while a sorted run is written.
const MAX_OUT: usize = 16;

struct Hand {
    blocks: SyncSender<Batch>,
    batches: Receiver<Batch>,
}

pub(super) struct Crew {
    hands: Vec<Hand>,
    /// Who has each block that is out, oldest first.
    out: VecDeque<usize>,
    next: usize,
}

impl Crew {
    /// `None` if there is only one core, or no thread can be started.
    pub fn start<'s>(scope: &'s Scope<'s, '_>, options: &'s Options) -> Option<Self> {
        let cores = thread::available_parallelism().map(usize::from).ok().filter(|&n| n > 1)?;
        let hire = |_| {
            let (blocks, to_parse) = sync_channel::<Batch>(MAX_OUT);
            let (parsed, batches) = sync_channel(MAX_OUT);
            let work = move || {
                let mut parser = BlockParser::new(options);
                to_parse.into_iter().try_for_each(|mut batch| {
                    parser.parse(&mut batch);
                    parsed.send(batch).ok()
                });
            };
            thread::Builder::new().name("parse".into()).spawn_scoped(scope, work).ok()?;
            Some(Hand { blocks, batches })
        };
        let hands: Vec<_> = (0..cores.min(MAX_THREADS)).map_while(hire).collect();
        (!hands.is_empty()).then_some(Self { hands, out: VecDeque::new(), next: 0 })
    }

    pub fn is_full(&self) -> bool {
        self.out.len() >= MAX_OUT
    }

    /// A thread ends early only by a panic, which the scope passes on. So neither this nor `take`
    /// has an error to report.
    pub fn give(&mut self, batch: Batch) {
        let _ = self.hands[self.next].blocks.send(batch);
        self.out.push_back(self.next);
        self.next = (self.next + 1) % self.hands.len();
    }

    /// Waits for the oldest block, if any is out.
    pub fn take(&mut self) -> Option<Batch> {
        self.hands[self.out.pop_front()?].batches.recv().ok()
    }
}
