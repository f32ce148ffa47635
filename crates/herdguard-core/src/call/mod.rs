//! One call: what is known of its request, where it stands, and what the guard says about it.

mod cost;
mod decision;
mod display;
mod event;
mod label;
mod lane;
mod outcome;
mod pause;
mod queue;
mod refusal;
mod request;
mod state;

pub(crate) use self::cost::Account;
pub use self::cost::{Bill, Estimate, Tokens, ToolCycle, Unpriced};
pub use self::decision::{Decision, NoRetry, WaitCause};
pub use self::event::{CallEnd, Event, EventKind, Trip};
pub use self::label::{Label, Labels};
pub(crate) use self::lane::LANES_TO_WIDEN;
pub use self::lane::{Lane, LaneSet};
pub use self::outcome::{Answer, Fault, Outcome};
pub use self::pause::{Pause, PauseTarget};
pub(crate) use self::queue::WaitQueue;
pub use self::refusal::{Reason, Refusal};
pub use self::request::{
    Bucket, CallerRetries, Client, Credential, Endpoint, Fingerprint, Idempotency, Model, Request,
};
pub(crate) use self::state::{
    Answered, Attempts, BreakerId, BreakerPermit, Level, LimitQueue, Phase, StreamHead,
};
pub use self::state::{Call, CallId, Ending, Stage, Step, StreamError, TimeLimit};
