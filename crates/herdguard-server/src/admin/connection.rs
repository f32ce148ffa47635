//! One connection to the admin address, with TLS if the settings of the moment ask for it.

use axum::{Extension, Router};
use herdguard_proxy::{Alarms, HANDSHAKE_RECORD, HANDSHAKE_TIME, ListenerTls};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Marks a request that came over TLS.
#[derive(Clone, Copy)]
pub struct OverTls;

#[derive(Clone)]
pub struct Routers {
    plain: Router,
    over_tls: Router,
}

impl Routers {
    pub fn new(router: Router) -> Self {
        Self { over_tls: router.clone().layer(Extension(OverTls)), plain: router }
    }

    /// Plain HTTP is served even with `tls`, so that health probes need no change. The router
    /// refuses it everything else.
    pub async fn serve(self, socket: TcpStream, tls: Option<ListenerTls>) {
        let Some(tls) = tls else { return serve(socket, self.plain).await };
        let mut first = [0];
        let Ok(Ok(1)) = timeout(HANDSHAKE_TIME, socket.peek(&mut first)).await else { return };
        if first != [HANDSHAKE_RECORD] {
            serve(socket, self.plain).await;
        } else if let Some(stream) = tls.accept_http1(socket).await {
            serve(stream, self.over_tls).await;
        }
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router) {
    let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(router));
    // A connection that breaks is its client's to report.
    let _ = herdguard_proxy::http1(Alarms::default()).serve_connection(stream, service).await;
}
