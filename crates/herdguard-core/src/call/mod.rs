//! One call: what is known of its request, where it stands, and what the guard says about it.

mod cost;
mod decision;
mod display;
mod event;
mod label;
mod lane;
mod learned;
mod level;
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
pub(crate) use self::learned::{AllowanceId, Part};
pub use self::learned::{Counted, Learned, Lesson, Measure, Reading};
pub(crate) use self::level::{Level, Levels, LimitQueue, LimitQueues, QueueKind};
pub use self::outcome::{Answer, Fault, Outcome};
pub use self::pause::{Pause, PauseTarget};
pub(crate) use self::queue::{Line, Place, WaitQueue};
pub use self::refusal::{Reason, Refusal, Subset};
pub use self::request::{
    Bucket, CallerRetries, Client, Credential, Endpoint, Fingerprint, Idempotency, Model, Request,
};
pub(crate) use self::state::{
    Answered, BreakerId, BreakerPermit, HealthCheck, Phase, Role, StreamHead,
};
pub use self::state::{Call, CallId, Ending, Stage, Step, StreamError, TimeLimit};
