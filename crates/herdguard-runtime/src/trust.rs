//! Which servers are trusted, for upstreams, Redis and alert channels alike. There is no way to turn
//! verification off.

use std::path::Path;
use std::sync::Arc;

use herdguard_config::ClientCertificate;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use rustls_platform_verifier::Verifier;
use webpki::{EndEntityCert, KeyUsage};

/// In DER, what comes before the value of a name's `CN`.
const COMMON_NAME: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];

/// The system's roots, and the certificates of a `ca_file`.
#[derive(Debug)]
pub struct Trust {
    system: Verifier,
    listed: Vec<CertificateDer<'static>>,
    /// The names that a server which is reached by its address may show instead.
    aliases: Vec<ServerName<'static>>,
    pinned: Option<CertificateDer<'static>>,
}

impl Trust {
    pub fn new(ca_file: Option<&Path>) -> Result<Self, String> {
        let listed = ca_file.map(certificates).transpose()?.unwrap_or_default();
        let system = Verifier::new_with_extra_roots(listed.clone(), Arc::new(default_provider()));
        let system = system.map_err(|error| {
            format!("no certificates to trust ({error}); install ca-certificates or set ca_file")
        })?;
        Ok(Self { system, listed, aliases: Vec::new(), pinned: None })
    }

    /// For a group of servers that is known by these names, and lists its members by address.
    pub fn with_aliases(self, names: impl IntoIterator<Item = String>) -> Self {
        let names = names.into_iter().filter_map(|name| ServerName::try_from(name).ok());
        Self { aliases: names.filter(|it| matches!(it, ServerName::DnsName(_))).collect(), ..self }
    }

    /// Accepts this certificate whatever its names and dates. The handshake still proves that the
    /// server holds its key.
    pub fn with_pinned(self, pinned: Option<CertificateDer<'static>>) -> Self {
        Self { pinned, ..self }
    }

    /// A client that shows this certificate, if there is one.
    pub fn client_with(self, own: Option<&ClientCertificate>) -> Result<ClientConfig, String> {
        // rustls calls any verifier but its own dangerous.
        let builder = ClientConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self));
        let Some(files) = own else { return Ok(builder.with_no_client_auth()) };
        let key_file = files.key_file.display();
        // The parser's error is left out, as it can quote the key.
        let key = PrivateKeyDer::from_pem_slice(&read_pem(&files.key_file)?)
            .map_err(|_| format!("{key_file} holds no unencrypted PEM private key"))?;
        builder.with_client_auth_cert(certificates(&files.cert_file)?, key).map_err(|error| {
            format!("{key_file} cannot be used with {}: {error}", files.cert_file.display())
        })
    }

    /// For a client that takes no verifier, and shows the chain once its handshake has ended.
    pub fn verify(&self, chain: &[Vec<u8>], host: &str) -> Result<(), Error> {
        let chain: Vec<_> = chain.iter().map(|der| CertificateDer::from(&der[..])).collect();
        let (own, issuers) = chain.split_first().ok_or(Error::NoCertificatesPresented)?;
        let name = ServerName::try_from(host).map_err(|_| Error::UnsupportedNameType)?;
        self.verify_server_cert(own, issuers, &name, &[], UnixTime::now()).map(drop)
    }
}

/// A certificate that is itself listed needs no issuer, and may call itself a CA, as those of
/// `openssl req -x509` do. Its dates and its name still count.
fn verify_listed(der: &CertificateDer, name: &ServerName, now: UnixTime) -> Result<(), Error> {
    use webpki::Error::{CaUsedAsEndEntity, CertExpired, CertNotValidYet, UnknownIssuer};
    let certificate = EndEntityCert::try_from(der).map_err(|_| CertificateError::BadEncoding)?;
    // webpki checks the dates before all else.
    match certificate.verify_for_usage(&[], &[], &[], now, KeyUsage::server_auth(), None, None) {
        Ok(_) | Err(CaUsedAsEndEntity | UnknownIssuer) => {}
        Err(CertExpired { .. }) => return Err(CertificateError::Expired.into()),
        Err(CertNotValidYet { .. }) => return Err(CertificateError::NotValidYet.into()),
        Err(_) => return Err(CertificateError::InvalidPurpose.into()),
    }
    verify_server_name(&ParsedCertificate::try_from(der)?, name)
}

/// As in curl and OpenSSL, `CN` counts where there is no other name. The name is checked last, so
/// this error means that all else is sound.
fn is_named_by_common_name(error: &Error, der: &CertificateDer, name: &ServerName) -> bool {
    let Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }) =
        error
    else {
        return false;
    };
    presented.is_empty()
        && EndEntityCert::try_from(der).is_ok_and(|it| has_common_name(it.subject(), name))
}

fn has_common_name(subject: &[u8], name: &ServerName) -> bool {
    let name = name.to_str();
    (0..subject.len()).any(|at| match subject[at..].strip_prefix(&COMMON_NAME) {
        Some([_tag, length, rest @ ..]) => rest
            .get(..usize::from(*length))
            .is_some_and(|it| it.eq_ignore_ascii_case(name.as_bytes())),
        _ => false,
    })
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verify = |name: &ServerName<'_>| {
            if self.pinned.as_ref() == Some(own) {
                Ok(())
            } else if self.listed.iter().any(|listed| listed == own) {
                verify_listed(own, name, now)
            } else {
                self.system.verify_server_cert(own, issuers, name, ocsp, now).map(drop)
            }
        };
        let Err(error) = verify(name) else { return Ok(ServerCertVerified::assertion()) };
        let has_alias = matches!(name, ServerName::IpAddress(_))
            && self.aliases.iter().any(|alias| verify(alias).is_ok());
        // Only private CAs issue such certificates.
        let is_named = !self.listed.is_empty() && is_named_by_common_name(&error, own, name);
        if has_alias || is_named { Ok(ServerCertVerified::assertion()) } else { Err(error) }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.system.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.system.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.system.supported_verify_schemes()
    }
}

/// A PEM file, less the byte order mark that some editors add.
pub fn read_pem(path: &Path) -> Result<Vec<u8>, String> {
    let bytes =
        std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(format!(
            "{} is not a PEM file of certificates (-----BEGIN CERTIFICATE-----)",
            path.display()
        )),
    }
}
