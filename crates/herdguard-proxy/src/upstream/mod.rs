//! Connections to upstreams.

mod clients;
mod connect;
mod engine;
mod failure;
mod pool;
mod sender;
mod tls;

pub use self::clients::Clients;
pub use self::connect::{Endpoint, Speak, bare_host};
pub use self::failure::Failure;
pub use self::pool::{Connection, Pool};
pub use self::sender::{Sender, Sent};
