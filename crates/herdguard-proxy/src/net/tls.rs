//! TLS on the guard's own listeners.

use std::sync::Arc;
use std::time::Duration;

use herdguard_config::ServerCertificate;
use herdguard_runtime::trust::{certificates, read_pem};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// The first byte of every TLS connection, and of no HTTP request.
pub const HANDSHAKE_RECORD: u8 = 0x16;

const NOT_TLS: &str = concat!(
    r#"{"error":{"type":"herdguard","code":"bad-request","message":"herdguard speaks TLS on this "#,
    r#"port (listen_tls); use https:// in its URL","upstream":null,"retry_at":null}}"#,
    "\n"
);

#[derive(Clone)]
pub struct ListenerTls {
    either: TlsAcceptor,
    http1: TlsAcceptor,
}

impl ListenerTls {
    pub fn load(files: &ServerCertificate) -> Result<Self, String> {
        let (cert_file, key_file) = (files.cert_file.display(), files.key_file.display());
        let chain = certificates(&files.cert_file)?;
        // The parser's error is left out, as it can quote the key.
        let key = PrivateKeyDer::from_pem_slice(&read_pem(&files.key_file)?)
            .map_err(|_| format!("{key_file} holds no unencrypted PEM private key"))?;
        let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| format!("{key_file} cannot be used with {cert_file}: {error}"))?;
        let offering = |protocols: &[&str]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
            TlsAcceptor::from(Arc::new(config))
        };
        Ok(Self {
            either: offering(&["h2", "http/1.1", "http/1.0"]),
            http1: offering(&["http/1.1", "http/1.0"]),
        })
    }

    /// `None` if the handshake fails or takes too long. Plain HTTP is answered with a 400.
    pub async fn accept_http1(
        &self,
        socket: TcpStream,
    ) -> Option<impl AsyncRead + AsyncWrite + Unpin + Send + use<>> {
        accept(&self.http1, socket, |socket| socket).await
    }

    /// The same for either version of HTTP, on the stream that `wrap` makes of the socket.
    pub(crate) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: TcpStream,
        wrap: impl FnOnce(TcpStream) -> S,
    ) -> Option<TlsStream<S>> {
        accept(&self.either, socket, wrap).await
    }
}

async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
    acceptor: &TlsAcceptor,
    mut socket: TcpStream,
    wrap: impl FnOnce(TcpStream) -> S,
) -> Option<TlsStream<S>> {
    let handshake = async {
        let mut first = [0];
        if socket.peek(&mut first).await.ok()? == 0 {
            return None;
        }
        if first != [HANDSHAKE_RECORD] {
            let _ = turn_away(&mut socket).await;
            return None;
        }
        let accepted = acceptor.accept(wrap(socket)).await;
        accepted
            .inspect_err(|error| tracing::debug!("a client's TLS handshake failed: {error}"))
            .ok()
    };
    timeout(HANDSHAKE_TIME, handshake).await.ok()?
}

async fn turn_away(socket: &mut TcpStream) -> std::io::Result<()> {
    let answer = format!(
        "HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\
         Herdguard-Refused: bad-request\r\nConnection: close\r\n\r\n{NOT_TLS}",
        NOT_TLS.len()
    );
    socket.write_all(answer.as_bytes()).await?;
    socket.shutdown().await?;
    // Closing with the request unread would send a reset, which can destroy the answer.
    copy(socket, &mut sink()).await.map(drop)
}
