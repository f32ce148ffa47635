//! Passing the listeners and the alerts from one process to the next.
//!
//! Each guard listens on a Unix socket, which the next one finds by its `name`.
//!
//! ```text
//! new (`predecessor`)                 old (`successors`)
//!   Ask ─────────────────────────────►  shares the store
//!   opens the store  ◄──── Offer ─────  and goes on serving
//!   Ready ───────────────────────────►
//!   accepts          ◄──── Done ──────  stops accepting, and drains
//!   starts alerts    ◄──── Alerts ────
//! ```
//!
//! The sockets are never closed, so their queues of connections carry over. Until `Ready` the old
//! guard has given up nothing that it cannot take back.

mod channel;
mod name;
mod predecessor;
mod respawn;
mod successors;

pub use self::predecessor::Predecessor;
pub use self::respawn::respawn;
pub use self::successors::{Step, Successor, Successors};
