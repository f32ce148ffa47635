//! Which certificate the admin API's client accepts.

use std::path::PathBuf;
use std::sync::Arc;

use herdguard_runtime::trust::{Trust, certificates};
use tokio_rustls::TlsConnector;

#[derive(Default)]
pub struct ClientTls {
    /// `listen_tls.cert_file`. With it, an address that has no scheme is reached over TLS.
    pub own_file: Option<PathBuf>,
    /// Trusted as well as the system's roots.
    pub ca_file: Option<PathBuf>,
}

impl ClientTls {
    /// The guard's own certificate is pinned. An operator reaches the guard on loopback under a
    /// certificate for its public name, and must be able to pause it with one that has expired.
    pub(super) fn connector(&self) -> Result<TlsConnector, String> {
        let chain = match (self.own_file.as_deref().map(certificates), &self.ca_file) {
            // Away from the guard's machine, the file may name a certificate that is not there.
            (Some(Err(_)), Some(_)) | (None, _) => Vec::new(),
            (Some(chain), _) => chain?,
        };
        let trust = Trust::new(self.ca_file.as_deref().or(self.own_file.as_deref()))?;
        let config = trust.with_pinned(chain.into_iter().next()).client_with(None)?;
        Ok(Arc::new(config).into())
    }
}
