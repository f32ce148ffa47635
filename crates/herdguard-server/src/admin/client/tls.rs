//! Which certificate the admin API's client accepts.

use std::path::PathBuf;
use std::sync::Arc;

use herdguard_runtime::trust::{Trust, certificates};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio_rustls::TlsConnector;

#[derive(Default)]
pub struct ClientTls {
    /// `listen_tls.cert_file`. With it, an address that has no scheme is reached over TLS.
    pub own_file: Option<PathBuf>,
    /// Trusted as well as the system's roots.
    pub ca_file: Option<PathBuf>,
}

/// Accepts the guard's own certificate whatever its names and dates. An operator reaches the guard
/// on loopback under a certificate for its public name, and must be able to pause it with one that
/// has expired. The handshake still proves that the server holds that certificate's key.
#[derive(Debug)]
struct OwnOrTrusted {
    own: Option<CertificateDer<'static>>,
    trust: Trust,
}

impl ClientTls {
    pub(super) fn connector(&self) -> Result<TlsConnector, String> {
        let chain = match (self.own_file.as_deref().map(certificates), &self.ca_file) {
            // Away from the guard's machine, the file may name a certificate that is not there.
            (Some(Err(_)), Some(_)) | (None, _) => Vec::new(),
            (Some(chain), _) => chain?,
        };
        let trust = Trust::new(self.ca_file.as_deref().or(self.own_file.as_deref()))?;
        let verifier = OwnOrTrusted { own: chain.into_iter().next(), trust };
        // rustls calls any verifier but its own dangerous.
        let config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}

impl ServerCertVerifier for OwnOrTrusted {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.own.as_ref() == Some(shown) {
            return Ok(ServerCertVerified::assertion());
        }
        self.trust.verify_server_cert(shown, issuers, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.supported_verify_schemes()
    }
}
