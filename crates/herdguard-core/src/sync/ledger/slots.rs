//! Divides one concurrency limit between instances.

use std::collections::BTreeMap;

use super::{after, count};
use crate::sync::{STARVED_AFTER, SlotsRequest};

/// Lists only the instances that hold slots or are short.
#[derive(Debug, Clone, Default)]
pub struct Slots(BTreeMap<String, Seat>);

#[derive(Debug, Clone, Copy)]
struct Seat {
    has: u32,
    short: bool,
    waiting_since: Option<u64>,
}

impl Slots {
    pub fn apply(&mut self, instance: &str, request: &SlotsRequest, now: u64) -> u32 {
        let waiting_since = self.0.remove(instance).and_then(|seat| seat.waiting_since);
        let room = self.0.values().fold(request.limit, |room, seat| room.saturating_sub(seat.has));
        let answer = if self.0.values().any(|seat| seat.short) {
            self.contend(request, room, waiting_since.map(|since| (since, instance)), now)
        } else {
            request.want.min(room)
        };
        let (has, short) = (answer.max(request.holding), answer < request.need);
        if has > 0 || short {
            let waiting_since = (has == 0).then(|| waiting_since.unwrap_or(now).min(now));
            self.0.insert(instance.to_owned(), Seat { has, short, waiting_since });
        }
        answer
    }

    fn contend(
        &self,
        request: &SlotsRequest,
        room: u32,
        place: Option<(u64, &str)>,
        now: u64,
    ) -> u32 {
        let line =
            || self.0.iter().filter_map(|(id, seat)| Some((seat.waiting_since?, id.as_str())));
        let contenders = count(self.0.len() + 1);
        let starved = line().any(|(since, _)| now >= after(since, STARVED_AFTER));
        if request.limit < contenders && request.holding > 0 && starved {
            return 0;
        }
        let ahead = count(line().filter(|&other| place.is_none_or(|mine| other < mine)).count());
        let share = (request.limit / contenders).max(1);
        request.need.min(share).min(room).min(room.saturating_sub(ahead).max(request.holding))
    }

    pub fn release(&mut self, instance: &str) {
        self.0.remove(instance);
    }
}
