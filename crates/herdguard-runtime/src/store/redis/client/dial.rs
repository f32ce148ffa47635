//! Makes one connection to one server.
//!
//! The redis crate is handed a ready stream, so that TLS trusts the same roots as the proxy and
//! every wait is under our control.

use std::sync::Arc;
use std::time::Duration;

use herdguard_config::TlsConfig;
use herdguard_config::location::{Host, RedisLocation, Topology};
use redis::aio::{MultiplexedConnection, PubSub};
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, RedisConnectionInfo, RedisError, RedisResult, cmd,
};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use super::format;
use crate::store::StoreError::{self, Refused, Unavailable};
use crate::trust::Trust;

/// The pause between tries at anything that is down.
pub const RETRY: Duration = Duration::from_millis(100);

/// A host that drops packets is tried again this often, without giving up on a slow one.
const REDIAL: Duration = Duration::from_millis(250);

pub const DIAL_TIMEOUT: Duration = Duration::from_secs(3);

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Dialer {
    pub location: RedisLocation,
    tls: Option<TlsConnector>,
}

pub struct Connection {
    pub commands: MultiplexedConnection,
    /// Ends when the server hangs up. Dropping it closes the socket.
    pub driver: JoinSet<()>,
}

impl Connection {
    pub async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        command.query_async(&mut self.commands).await
    }
}

impl Dialer {
    pub fn new(location: &RedisLocation) -> Result<Self, StoreError> {
        let tls = location.tls.then(|| tls(location)).transpose();
        let tls = tls.map_err(|why| Refused(format!("cannot set up TLS for {location}: {why}")))?;
        Ok(Self { location: location.clone(), tls })
    }

    /// A connection that scripts can use.
    pub async fn primary(&self, host: &Host) -> Result<Connection, StoreError> {
        within(DIAL_TIMEOUT, host, async {
            let mut connection = self.logged_in(host).await?;
            if self.location.db != 0 {
                let selected = connection.query::<()>(cmd("SELECT").arg(self.location.db)).await;
                selected.map_err(|error| failure(host, &error))?;
            }
            if matches!(self.location.topology, Topology::Sentinel { .. }) {
                confirm_primary(&mut connection, host).await?;
            }
            format::check(&mut connection, host, &self.location.topology).await?;
            Ok(connection)
        })
        .await
    }

    /// A connection to a sentinel or a cluster node, to ask where the primaries are.
    pub async fn seed(&self, host: &Host) -> Result<Connection, StoreError> {
        if self.location.topology == Topology::Cluster {
            return self.logged_in(host).await;
        }
        self.connect(host, None, self.location.sentinel_password.as_deref()).await
    }

    /// A connection to subscribe on. The error is left out, as it can quote the password.
    pub async fn subscriber(&self, host: &Host) -> Option<PubSub> {
        let mut info = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some(user) = &self.location.user {
            info = info.set_username(user);
        }
        if let Some(password) = &self.location.password {
            info = info.set_password(password);
        }
        PubSub::new(&info, self.stream(host).await.ok()?).await.ok()
    }

    async fn logged_in(&self, host: &Host) -> Result<Connection, StoreError> {
        self.connect(host, self.location.user.as_deref(), self.location.password.as_deref()).await
    }

    async fn connect(
        &self,
        host: &Host,
        user: Option<&str>,
        password: Option<&str>,
    ) -> Result<Connection, StoreError> {
        let connection = handshake(self.stream(host).await?).await;
        let mut connection = connection.map_err(|error| failure(host, &error))?;
        if let Some(password) = password {
            let login = connection.query::<()>(cmd("AUTH").arg(user).arg(password)).await;
            login.map_err(|error| login_failure(host, &error))?;
        }
        Ok(connection)
    }

    async fn stream(&self, host: &Host) -> Result<Box<dyn Stream>, StoreError> {
        let stream = tcp(host).await.map_err(|error| unreachable(host, error))?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(host.name.clone());
        let name = name.map_err(|error| unreachable(host, error))?;
        // The handshake is boxed, as its state would add to every task that may dial.
        let stream = Box::pin(tls.connect(name, stream)).await;
        Ok(Box::new(stream.map_err(|error| unreachable(host, error))?))
    }
}

/// A sentinel that is behind may name a server that has been demoted.
async fn confirm_primary(connection: &mut Connection, host: &Host) -> Result<(), StoreError> {
    match connection.query::<Vec<redis::Value>>(&cmd("ROLE")).await {
        Ok(role) if role.first() == Some(&redis::Value::BulkString(b"master".into())) => Ok(()),
        Ok(_) => Err(Unavailable(format!("Redis at {host} is not the primary"))),
        Err(error) if error.code() == Some("NOPERM") => Ok(()),
        Err(error) => Err(failure(host, &error)),
    }
}

async fn tcp(host: &Host) -> std::io::Result<TcpStream> {
    let mut tries = JoinSet::new();
    loop {
        tries.spawn(TcpStream::connect((host.name.clone(), host.port)));
        tokio::select! {
            Some(Ok(stream)) = tries.join_next() => {
                let stream = stream?;
                stream.set_nodelay(true)?;
                return Ok(stream);
            }
            () = sleep(REDIAL) => {}
        }
    }
}

async fn handshake(stream: Box<dyn Stream>) -> RedisResult<Connection> {
    let info = RedisConnectionInfo::default().set_skip_set_lib_name();
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let (commands, drive) = MultiplexedConnection::new_with_config(&info, stream, config).await?;
    let mut driver = JoinSet::new();
    driver.spawn(drive);
    Ok(Connection { commands, driver })
}

fn tls(location: &RedisLocation) -> Result<TlsConnector, String> {
    let TlsConfig { ca_file, client } = &location.tls_files;
    let names = location.hosts.iter().map(|host| host.name.clone());
    let client =
        Trust::new(ca_file.as_deref())?.with_aliases(names).client_with(client.as_ref())?;
    Ok(Arc::new(client).into())
}

pub async fn within<T>(
    limit: Duration,
    host: &Host,
    work: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(silent(host)))
}

pub fn silent(host: &Host) -> StoreError {
    Unavailable(format!("Redis at {host} does not answer"))
}

fn unreachable(host: &Host, error: impl std::fmt::Display) -> StoreError {
    Unavailable(format!("cannot reach Redis at {host}: {error}"))
}

pub fn failure(host: &Host, error: &RedisError) -> StoreError {
    match error.code() {
        Some("NOAUTH") => Refused(format!(
            "Redis at {host} needs a password; put it in the store's URL, as in \
             redis://:PASSWORD@host, or for a sentinel in ?sentinel_password="
        )),
        Some("MOVED") => Unavailable(format!(
            "Redis at {host} is a Cluster node that does not have these keys; if this lasts, \
             check that the store's URL starts with redis+cluster://"
        )),
        _ => Unavailable(format!("Redis at {host} failed: {error}")),
    }
}

pub fn is_crowded(error: &RedisError) -> bool {
    error.detail().is_some_and(|detail| detail.starts_with("max number of clients"))
}

/// The server's own words are left out, as they can quote the password.
fn login_failure(host: &Host, error: &RedisError) -> StoreError {
    match error.code() {
        Some("WRONGPASS" | "ERR") if !is_crowded(error) => {
            Refused(format!("Redis at {host} rejects the user or password in the store's URL"))
        }
        _ => Unavailable(format!("Redis at {host} is not taking logins")),
    }
}
