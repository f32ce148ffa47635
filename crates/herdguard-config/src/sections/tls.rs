//! `tls`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use url::Url;

use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::reader::Reader;
use crate::table::{Table, keys};
use crate::units::Invalid;
use crate::yaml::Node;
use crate::{ClientCertificate, TlsConfig};

pub(super) const SECTION: Section = Section {
    name: "tls",
    place: "in `tls`",
    example: "tls: {ca_file: ca.pem}",
    keys: &[&KEYS],
    ..Section::MAPPING
};

const KEYS: Table<()> = keys! {
    /// PEM certificates to trust as well as the system's
    "ca_file": Shape::Text;
    /// A client certificate, in PEM
    "cert_file": Shape::Text;
    /// The client certificate's key, in PEM
    "key_file": Shape::Text;
};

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
        let folder = reader.folder();
        for (key, setting) in [
            ("ca_file", &mut self.ca_file),
            ("cert_file", &mut self.cert_file),
            ("key_file", &mut self.key_file),
        ] {
            let Some(at) = fields.get(key) else { continue };
            let path = if at.written().is_some_and(|text| text.contains("-----BEGIN")) {
                let message = format!("{key}: expected the name of a file, not its contents");
                reader.report(Fault { span: at.span, ..Fault::new("invalid-value", message) });
                None
            } else {
                reader.value(at, |text| readable(folder, text))
            };
            *setting = Some(Given { at, path });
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

pub(super) fn readable(folder: &Path, text: &str) -> Result<PathBuf, Invalid> {
    let path = folder.join(text);
    // The kind comes first, as opening a named pipe would block.
    let opened = fs::metadata(&path).and_then(|metadata| {
        if metadata.is_file() { File::open(&path) } else { Err(io::Error::other("not a file")) }
    });
    opened.map(|_| path).map_err(|error| {
        Invalid::new(format!("cannot be read: {error}"))
            .help("a relative path starts from the folder of the configuration file")
    })
}
