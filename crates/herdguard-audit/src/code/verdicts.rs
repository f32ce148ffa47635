//! What a helper's answer says of the call's outcome, from the paths through the helper.

use std::cell::{Cell, RefCell};

use foldhash::HashMap;

use super::module::{Module, Ref};
use super::outcomes::{ANY, SUCCESS, Split};
use super::paths::End;
use super::syntax::Kind;
use super::walker::Walker;

const MAX_NESTING: usize = 2;
const MAX_HELPER_BYTES: usize = 4000;

/// What a test asks of an answer. An empty list is present, and is not true.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Asked {
    IsTrue,
    IsPresent,
}

#[derive(Default)]
pub struct Verdicts {
    /// By the helper's start, the place among its results, and what is asked.
    known: RefCell<HashMap<(usize, usize, Asked), Split>>,
    /// How many are being worked out, one inside another.
    depth: Cell<usize>,
}

impl<'a> Module<'a> {
    /// For a call to a helper, or a variable that holds its result, if one answer means a failure.
    pub fn verdict(&self, node: Ref<'a>, asked: Asked) -> Option<Split> {
        let call = Some(self.resolve_flag(node)).filter(|call| call.is(Kind::Call))?;
        let helper = self.helper(call).filter(|helper| helper.text.len() < MAX_HELPER_BYTES)?;
        let targets = self.definitions(node).first().map_or(&[][..], |made| &made.kid(0).kids);
        let place = targets.iter().position(|target| target.text == node.text).unwrap_or(0);
        let key = (helper.start, place, asked);
        let known = self.verdicts.known.borrow().get(&key).copied();
        let Split { yes, no } = known.or_else(|| {
            let depth = self.verdicts.depth.get();
            if depth >= MAX_NESTING {
                return None;
            }
            self.verdicts.depth.set(depth + 1);
            let split = self.answers(helper, place, asked).unwrap_or(Split::UNKNOWN);
            self.verdicts.depth.set(depth);
            self.verdicts.known.borrow_mut().insert(key, split);
            Some(split)
        })?;
        (yes != 0 && no != 0 && yes & no & SUCCESS == 0).then_some(Split { yes, no })
    }

    fn answers(&self, helper: Ref<'a>, place: usize, asked: Asked) -> Option<Split> {
        let mut split = Split { yes: 0, no: 0 };
        for path in Walker::new(self, helper, &[]).paths(ANY)? {
            let result =
                path.code().filter(|node| node.is(Kind::Return)).last().map(|node| node.kid(0));
            let result =
                result.map(|all| if all.is(Kind::Collection) { all.kid(place) } else { all });
            let answer = match result.map(|value| (value, value.truth())) {
                _ if path.end == End::Throw => continue,
                Some((value, _))
                    if asked == Asked::IsPresent && !value.is_null() && !value.is(Kind::Empty) =>
                {
                    Split { yes: ANY, no: 0 }
                }
                Some((_, Some(true))) => Split { yes: ANY, no: 0 },
                Some((value, None)) => self.split(value),
                _ => Split { yes: 0, no: ANY },
            };
            split.yes |= path.outcomes & answer.yes;
            split.no |= path.outcomes & answer.no;
        }
        Some(split)
    }
}
