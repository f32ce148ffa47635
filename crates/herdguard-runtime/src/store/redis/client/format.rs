//! Keeps a guard off a store that a newer release, or another program, has written.

use herdguard_config::location::{Host, Topology};
use redis::cmd;

use super::dial::{Connection, failure};
use crate::store::StoreError::{self, Refused};

const KEY: &str = "herdguard:format";

/// A new store is marked with this, so that guards of the first release can share it.
const OLDEST: u64 = 1;
const NEWEST: u64 = 2;

pub async fn check(
    connection: &mut Connection,
    host: &Host,
    topology: &Topology,
) -> Result<(), StoreError> {
    let refuse = |why: &str| Err(Refused(format!("cannot use Redis at {host}: {why}")));
    let foreign = format!("the key {KEY} holds something that herdguard did not write");
    match connection.query::<Option<Vec<u8>>>(cmd("GET").arg(KEY)).await {
        Ok(None) => {
            // If Redis is full or read-only, the first script says so.
            let _ = connection.query::<()>(cmd("SET").arg(KEY).arg(OLDEST).arg("NX")).await;
            Ok(())
        }
        Ok(Some(text)) => match String::from_utf8_lossy(&text).parse::<u64>() {
            Ok(OLDEST..=NEWEST) => Ok(()),
            Ok(format) if format > NEWEST => {
                refuse(&format!("it is in format {format}, which needs a newer herdguard"))
            }
            _ => refuse(&foreign),
        },
        Err(error) if error.code() == Some("WRONGTYPE") => refuse(&foreign),
        // The node that has the key checks it.
        Err(error) if error.is_cluster_error() && *topology == Topology::Cluster => Ok(()),
        Err(error) => Err(failure(host, &error)),
    }
}
