//! The local certificate authority with which calls to configured hosts are intercepted.
//!
//! It can vouch for those hosts alone, so its key is worth no more than the calls that the guard
//! sees anyway. It is never put into the system's trust store.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use herdguard_config::Config;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tempfile::NamedTempFile;
use tokio_rustls::TlsAcceptor;

use crate::net::Origin;
use crate::net::bare_host;

type Failed = Box<dyn std::error::Error>;

/// Empty without `intercept`.
#[derive(Default)]
pub struct Authority {
    /// What clients must trust, in PEM.
    pub certificate: Option<String>,
    /// By host.
    pub acceptors: HashMap<String, TlsAcceptor>,
}

/// The certificate that clients must trust.
pub fn certificate_path(config: &Config) -> PathBuf {
    config.data_folder.join("ca.pem")
}

impl Authority {
    /// Makes the key on first use, and a new certificate each time, for the current hosts.
    pub fn new(config: &Config) -> Result<Self, String> {
        if !config.forwarding.intercept {
            return Ok(Self::default());
        }
        let secure = config.upstreams.iter().filter(|upstream| upstream.url.scheme() == "https");
        let hosts = secure.map(|upstream| Origin::new(bare_host(&upstream.url), 0).host).collect();
        issue(config, &hosts).map_err(|error| explain(config, &error))
    }

    /// A step apart, so that a start or reload that fails leaves the certificate that is in force.
    pub fn publish(&self, config: &Config) -> Result<(), String> {
        let Some(certificate) = &self.certificate else { return Ok(()) };
        let write = || {
            let mut file = NamedTempFile::new_in(&config.data_folder)?;
            file.write_all(certificate.as_bytes())?;
            file.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
            Ok(file.persist(certificate_path(config))?)
        };
        write().map(drop).map_err(|error| explain(config, &error))
    }
}

fn explain(config: &Config, error: &Failed) -> String {
    format!("cannot set up interception in {}: {error}", config.data_folder.display())
}

fn issue(config: &Config, hosts: &BTreeSet<String>) -> Result<Authority, Failed> {
    fs::create_dir_all(&config.data_folder)?;
    let key = own_key(&config.data_folder)?;
    let params = authority(hosts);
    let certificate = Some(params.self_signed(&key)?.pem());

    let (issuer, leaf_key) = (Issuer::new(params, key), KeyPair::generate()?);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let acceptor = |host: &String| {
        let certificate = leaf(host)?.signed_by(&leaf_key, &issuer)?;
        let key = PrivateKeyDer::Pkcs8(leaf_key.serialize_der().into());
        let mut server = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key)?;
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok((host.clone(), TlsAcceptor::from(Arc::new(server))))
    };
    Ok(Authority {
        certificate,
        acceptors: hosts.iter().map(acceptor).collect::<Result<_, Failed>>()?,
    })
}

fn own_key(folder: &Path) -> Result<KeyPair, Failed> {
    let path = folder.join("ca.key");
    if !path.try_exists()? {
        // A temporary file is its owner's alone from the first byte.
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(KeyPair::generate()?.serialize_pem().as_bytes())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(&path) {
            Err(raced) if raced.error.kind() != ErrorKind::AlreadyExists => Err(raced.error)?,
            _ => {}
        }
    }
    if fs::metadata(&path)?.permissions().mode() & 0o077 != 0 {
        Err("others can read ca.key; run `chmod 600` on it, or delete it to make a new one")?;
    }
    let damaged = |_| "ca.key is not a PEM private key; delete it to make a new one".into();
    KeyPair::from_pem(&fs::read_to_string(&path)?).map_err(damaged)
}

/// Whole years, so that no clock's error matters. Each start and reload moves them on.
fn named(name: &str, years: i32) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let year = i32::from(jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).year());
    params.not_before = rcgen::date_time_ymd(year - 1, 12, 1);
    params.not_after = rcgen::date_time_ymd(year + years, 1, 31);
    params
}

fn authority(hosts: &BTreeSet<String>) -> CertificateParams {
    let subtree = |host: &String| match host.parse::<IpAddr>() {
        Ok(ip) => GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(ip, whole(ip))),
        Err(_) => GeneralSubtree::DnsName(host.clone()),
    };
    // A kind of name that is not listed at all would be free of constraint.
    let nothing = ["herdguard.invalid".to_owned(), "0.0.0.0".to_owned()];
    let mut params = named("herdguard local CA", 10);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params.name_constraints = Some(NameConstraints {
        permitted_subtrees: hosts.iter().chain(&nothing).map(subtree).collect(),
        excluded_subtrees: Vec::new(),
    });
    params
}

fn whole(ip: IpAddr) -> u8 {
    if ip.is_ipv4() { 32 } else { 128 }
}

fn leaf(host: &str) -> Result<CertificateParams, Failed> {
    let mut params = named("intercepted by herdguard", 2);
    params.subject_alt_names = CertificateParams::new([host.to_owned()])?.subject_alt_names;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    // All hosts share one key, from which the serial number would otherwise be derived.
    params.serial_number = Some((herdguard_runtime::driver::random_seed()? >> 1).into());
    Ok(params)
}
