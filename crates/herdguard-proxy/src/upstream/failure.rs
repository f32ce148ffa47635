//! Saying what went wrong with an attempt that got no response.

use std::error::Error;
use std::io;

use herdguard_core::Fault;
use rustls::AlertDescription as Alert;

/// An attempt that got no response. `detail` is for the caller, and holds nothing of the request.
#[derive(Debug)]
pub struct Failure {
    pub fault: Fault,
    pub detail: String,
    pub bad_certificate: bool,
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// `io::Error` hides the error that it wraps from `source`.
fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    causes(error).find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
}

impl Failure {
    pub fn new(fault: Fault, detail: impl Into<String>) -> Self {
        Self { fault, detail: detail.into(), bad_certificate: false }
    }

    fn caused_by(fault: Fault, error: &(dyn Error + 'static)) -> Self {
        let causes: Vec<_> = causes(error).map(ToString::to_string).collect();
        let bad_certificate =
            matches!(tls_error(error), Some(rustls::Error::InvalidCertificate(_)));
        Self { fault, detail: causes.join(": "), bad_certificate }
    }

    pub(super) fn in_connecting(error: &(dyn Error + 'static)) -> Self {
        Self::caused_by(if tls_error(error).is_some() { Fault::Tls } else { Fault::Connect }, error)
    }

    /// For an error once the request may have been written.
    pub fn in_exchange(error: &hyper::Error) -> Self {
        // In TLS 1.3 a server turns a client certificate down only after the client's handshake
        // has ended. It reads nothing that was written meanwhile.
        let turned_down = matches!(
            tls_error(error),
            Some(rustls::Error::AlertReceived(
                Alert::CertificateRequired
                    | Alert::BadCertificate
                    | Alert::CertificateExpired
                    | Alert::CertificateRevoked
                    | Alert::CertificateUnknown
                    | Alert::UnsupportedCertificate
                    | Alert::UnknownCA
            ))
        );
        // h2 gives a GOAWAY's error only to the streams that the server says it did not process.
        let refused =
            causes(error).filter_map(<dyn Error>::downcast_ref::<h2::Error>).any(|error| {
                error.is_remote()
                    && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
            });
        let fault = match (turned_down, refused) {
            (true, _) => Fault::Tls,
            (_, true) => Fault::Connect,
            _ => Fault::Reset,
        };
        Self::caused_by(fault, error)
    }
}
