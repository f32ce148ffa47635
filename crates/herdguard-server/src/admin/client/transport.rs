//! One request to the admin API, on a connection of its own. It connects directly, so no proxy
//! variable can send a pause or the token elsewhere.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::address::Address;
use super::error::ClientError;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER: usize = 64 << 20;

type Answer = (StatusCode, Bytes);

pub fn send(
    address: &Address,
    tls: Option<&TlsConnector>,
    request: Request<Bytes>,
) -> Result<Answer, ClientError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| no_answer(address, error))?;
    let answer = runtime.block_on(async { timeout(TIMEOUT, fetch(address, tls, request)).await });
    // A name lookup that hangs must not hold the exit up.
    runtime.shutdown_background();
    answer.map_err(|_| no_answer(address, format!("timed out after {TIMEOUT:?}")))?
}

async fn fetch(
    address: &Address,
    tls: Option<&TlsConnector>,
    request: Request<Bytes>,
) -> Result<Answer, ClientError> {
    let socket = TcpStream::connect((address.bare_host(), address.port)).await;
    let socket =
        socket.map_err(|error| ClientError::NotRunning(address.to_string(), error.to_string()))?;
    let answer = match tls {
        Some(tls) => {
            let name =
                ServerName::try_from(address.bare_host()).map_err(|_| ClientError::Address)?;
            let stream = tls.connect(name, socket).await;
            exchange(stream.map_err(|error| in_handshake(address, &error))?, request).await
        }
        None => exchange(socket, request).await,
    };
    answer.map_err(|error| no_answer(address, error))
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Bytes>,
) -> Result<Answer, Box<dyn std::error::Error + Send + Sync>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request.map(Full::new)).await?.into_parts();
    Ok((head.status, Limited::new(body, MAX_ANSWER).collect().await?.to_bytes()))
}

fn in_handshake(address: &Address, error: &io::Error) -> ClientError {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        // An answer in plain HTTP is no TLS record.
        Some(rustls::Error::InvalidMessage(_)) => ClientError::NotTls(address.to_string()),
        Some(rustls::Error::InvalidCertificate(why)) => {
            ClientError::Untrusted(address.to_string(), why.to_string())
        }
        _ => no_answer(address, error),
    }
}

fn no_answer(address: &Address, why: impl ToString) -> ClientError {
    ClientError::NoAnswer(address.to_string(), why.to_string())
}
