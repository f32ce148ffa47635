//! Connections to upstreams.

mod connect;
mod pool;
mod tls;

pub use self::connect::{Endpoint, Failure};
pub use self::pool::{Connection, Pool};
pub use self::tls::TlsClients;
