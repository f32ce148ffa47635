//! TLS settings. There is no way to turn verification off.

use std::path::Path;
use std::sync::Arc;

use herdguard_config::TlsConfig;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls_platform_verifier::Verifier;

pub(super) fn client(settings: &TlsConfig) -> Result<ClientConfig, String> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let roots = settings.ca_file.as_deref().map(certificates).transpose()?.unwrap_or_default();
    let verifier =
        Verifier::new_with_extra_roots(roots, Arc::clone(&provider)).map_err(|error| {
            format!(
                "no certificates to trust ({error}); install ca-certificates or set tls.ca_file"
            )
        })?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        // rustls calls any verifier but its own dangerous. This one is the operating system's.
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match &settings.client {
        None => builder.with_no_client_auth(),
        Some(files) => {
            let key_file = files.key_file.display();
            // The parser's error is left out, as it can quote the key.
            let key = PrivateKeyDer::from_pem_slice(&read(&files.key_file)?)
                .map_err(|_| format!("{key_file} holds no unencrypted PEM private key"))?;
            builder.with_client_auth_cert(certificates(&files.cert_file)?, key).map_err(
                |error| {
                    format!("{key_file} cannot be used with {}: {error}", files.cert_file.display())
                },
            )?
        }
    })
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let bytes =
        std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(format!(
            "{} is not a PEM file of certificates (-----BEGIN CERTIFICATE-----)",
            path.display()
        )),
    }
}
