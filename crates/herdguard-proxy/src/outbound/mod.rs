//! Connections to upstreams, and sending on them.

mod body;
mod clients;
mod endpoint;
mod failure;
mod fence;
mod fetch;
mod multiplex;
pub mod no_proxy;
mod pool;
mod request;
mod sender;
mod site_pools;
mod staleness;
mod transport;
mod usage;

use herdguard_runtime::pipeline;

pub use self::body::reply;
pub use self::clients::Clients;
pub use self::endpoint::{Endpoint, HttpVersion};
pub use self::failure::{in_dialling, in_exchange, is_bad_certificate};
pub use self::fence::barred_by;
pub use self::pool::{Connection, Pool, Pools, Reuse};
pub use self::request::RequestHead;
pub use self::site_pools::SitePool;
pub use self::transport::PoolTransport;
pub use self::usage::UsageSource;
use crate::message::CallerBody;

pub type Outgoing = pipeline::Outgoing<CallerBody>;
pub type Download = pipeline::Download<body::UpstreamBody>;
