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

use herdguard_config::{Config, HostPattern};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::ResolvesServerCertUsingSni;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use tempfile::NamedTempFile;
use tokio_rustls::TlsAcceptor;

use crate::net::Origin;
use crate::net::bare_host;

type Failed = Box<dyn std::error::Error>;

/// The most certificates that are kept for the hosts of patterns.
const MAX_ON_DEMAND: usize = 1024;

/// Empty without `intercept`.
#[derive(Default)]
pub struct Authority {
    /// What clients must trust, in PEM.
    pub certificate: Option<String>,
    /// For the upstreams' own hosts.
    acceptors: HashMap<String, TlsAcceptor>,
    /// Never `*`, which would leave the CA without constraints.
    patterns: Vec<HostPattern>,
    on_demand: Mutex<HashMap<String, TlsAcceptor>>,
    signer: Option<Box<Signer>>,
}

/// Makes the certificate for a host.
struct Signer {
    issuer: Issuer<'static, KeyPair>,
    leaf_key: KeyPair,
    signing_key: Arc<dyn SigningKey>,
    /// Each host's is a copy, so that they share one cache of sessions.
    server: ServerConfig,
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
        let all = config.upstreams.iter().flat_map(|it| &it.hosts).flat_map(|it| &it.patterns);
        let patterns = all.filter(|&pattern| *pattern != HostPattern::Any).cloned().collect();
        issue(config, &hosts, patterns).map_err(|error| explain(config, &error))
    }

    /// For the host of an upstream that has a `url`.
    pub(crate) fn acceptor(&self, host: &str) -> Option<TlsAcceptor> {
        self.acceptors.get(host).cloned()
    }

    /// For a host that a pattern matches. `None` if it is not to be intercepted.
    pub(crate) fn acceptor_on_demand(&self, host: &str) -> Option<TlsAcceptor> {
        let is_covered = self.patterns.iter().any(|pattern| pattern.matches(host));
        let signer = self.signer.as_ref().filter(|_| is_covered)?;
        if let Some(known) = self.on_demand.lock().get(host) {
            return Some(known.clone());
        }
        let warn = |error: &Failed| tracing::warn!("cannot make a certificate for {host}: {error}");
        let acceptor = signer.acceptor(host).inspect_err(warn).ok()?;
        let mut known = self.on_demand.lock();
        // Making one again costs less than the handshake that it is for.
        if known.len() >= MAX_ON_DEMAND {
            known.clear();
        }
        known.insert(host.to_owned(), acceptor.clone());
        Some(acceptor)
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

fn issue(
    config: &Config,
    hosts: &BTreeSet<String>,
    patterns: Vec<HostPattern>,
) -> Result<Authority, Failed> {
    fs::create_dir_all(&config.data_folder)?;
    let key = own_key(&config.data_folder)?;
    let names = patterns.iter().filter_map(|pattern| match pattern {
        HostPattern::Below(name) | HostPattern::Exact(name) => Some(name),
        HostPattern::Any => None,
    });
    let params = authority(&hosts.iter().chain(names).cloned().collect());
    let certificate = Some(params.self_signed(&key)?.pem());

    let signer = Box::new(Signer::new(Issuer::new(params, key))?);
    let acceptor = |host: &String| Ok((host.clone(), signer.acceptor(host)?));
    let acceptors = hosts.iter().map(acceptor).collect::<Result<_, Failed>>()?;
    Ok(Authority {
        certificate,
        acceptors,
        patterns,
        on_demand: Mutex::default(),
        signer: Some(signer),
    })
}

impl Signer {
    fn new(issuer: Issuer<'static, KeyPair>) -> Result<Self, Failed> {
        let (leaf_key, provider) =
            (KeyPair::generate()?, rustls::crypto::aws_lc_rs::default_provider());
        let der = PrivateKeyDer::Pkcs8(leaf_key.serialize_der().into());
        let signing_key = provider.key_provider.load_private_key(der)?;
        let mut server = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { issuer, leaf_key, signing_key, server })
    }

    fn acceptor(&self, host: &str) -> Result<TlsAcceptor, Failed> {
        let certificate = leaf(host)?.signed_by(&self.leaf_key, &self.issuer)?;
        let key = CertifiedKey::new(vec![certificate.into()], Arc::clone(&self.signing_key));
        let mut server = self.server.clone();
        server.cert_resolver = Arc::new(SingleCertAndKey::from(key));
        Ok(Arc::new(server).into())
    }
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
