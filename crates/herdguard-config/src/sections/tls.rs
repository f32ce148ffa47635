//! `tls` and `listen_tls`.

use std::path::{Path, PathBuf};

use url::Url;

use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::reader::Reader;
use crate::source::open_file;
use crate::table::{Table, keys};
use crate::units::Invalid;
use crate::yaml::Node;
use crate::{ClientCertificate, ServerCertificate, TlsConfig};

pub(super) const SECTION: Section = Section {
    name: "tls",
    place: "in `tls`",
    example: "tls: {ca_file: ca.pem}",
    keys: &[&KEYS],
    ..Section::MAPPING
};

const KEYS: Table<()> = keys! {
    /// PEM certificates to trust as well as the system's: a CA's, or the server's own
    "ca_file": Shape::Text;
    /// A client certificate, in PEM. It needs `key_file`.
    "cert_file": Shape::Text;
    /// The client certificate's key, in PEM
    "key_file": Shape::Text;
};

pub(super) const LISTEN: Section = Section {
    name: "listen-tls",
    place: "in `listen_tls`",
    example: "listen_tls: {cert_file: guard.pem, key_file: guard.key}",
    keys: &[&LISTEN_KEYS],
    required: &["cert_file", "key_file"],
    ..Section::MAPPING
};

const LISTEN_KEYS: Table<()> = keys! {
    /// The guard's certificate and then its chain, in PEM
    "cert_file": Shape::Text;
    /// The certificate's key, in PEM
    "key_file": Shape::Text;
};

pub(super) fn server_certificate(reader: &mut Reader, node: &Node) -> Option<ServerCertificate> {
    let fields = reader.mapping(node, &LISTEN);
    let [cert_file, key_file] =
        [("cert_file", "guard.pem"), ("key_file", "guard.key")].map(|(key, example)| {
            let at = reader.require(node, &fields, key, example)?;
            pem_file(reader, at)
        });
    Some(ServerCertificate { cert_file: cert_file?, key_file: key_file? })
}

/// `listen_tls.cert_file` alone, for a user who may not read the key.
pub(super) fn server_cert_file(reader: &mut Reader, node: &Node) -> Option<PathBuf> {
    let fields = reader.mapping(node, &LISTEN);
    let at = reader.require(node, &fields, "cert_file", "guard.pem")?;
    pem_file(reader, at)
}

#[derive(Clone, Default)]
pub(super) struct Tls<'n> {
    ca_file: Option<Given<'n>>,
    cert_file: Option<Given<'n>>,
    key_file: Option<Given<'n>>,
}

#[derive(Clone)]
struct Given<'n> {
    at: &'n Node,
    /// `None` if the file has been reported as unusable.
    path: Option<PathBuf>,
}

impl<'n> Tls<'n> {
    pub fn apply(&mut self, reader: &mut Reader, node: &'n Node) {
        let fields = reader.mapping(node, &SECTION);
        for (key, setting) in [
            ("ca_file", &mut self.ca_file),
            ("cert_file", &mut self.cert_file),
            ("key_file", &mut self.key_file),
        ] {
            let Some(at) = fields.get(key) else { continue };
            *setting = Some(Given { at, path: pem_file(reader, at) });
        }
    }

    /// `own` is the upstream's own `tls`. One in `defaults` is just for those that can use it.
    pub fn finish(self, reader: &mut Reader, url: &Url, own: Option<&Node>) -> TlsConfig {
        if let Some(node) = own.filter(|_| url.scheme() == "http") {
            let message = "`tls` has no effect, as the URL is not https".to_owned();
            reader.warn(node, "unused-tls", message);
        }
        let client = match (self.cert_file, self.key_file) {
            (Some(cert), Some(key)) => cert.path.zip(key.path),
            (Some(alone), None) | (None, Some(alone)) => {
                if alone.path.is_some() {
                    let message = "a client certificate needs both `cert_file` and `key_file`";
                    let fault = Fault::new("missing-key", message);
                    reader.report_at(alone.at, fault.help("they may name the same file"));
                }
                None
            }
            (None, None) => None,
        };
        TlsConfig {
            ca_file: self.ca_file.and_then(|given| given.path),
            client: client.map(|(cert_file, key_file)| ClientCertificate { cert_file, key_file }),
        }
    }
}

fn pem_file(reader: &mut Reader, at: &Node) -> Option<PathBuf> {
    if at.written().is_some_and(|text| text.contains("-----BEGIN")) {
        let message = format!("{}: expected the name of a file, not its contents", at.key);
        reader.report(Fault { span: at.span, ..Fault::new("invalid-value", message) });
        return None;
    }
    let folder = reader.folder();
    reader.value(at, |text| readable(folder, text))
}

pub(super) fn readable(folder: &Path, text: &str) -> Result<PathBuf, Invalid> {
    let path = folder.join(text);
    open_file(&path).map(|_| path).map_err(|error| {
        Invalid::new(format!("cannot be read: {error}"))
            .help("a relative path starts from the folder of the configuration file")
    })
}
