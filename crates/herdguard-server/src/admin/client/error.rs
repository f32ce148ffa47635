//! Why a command could not steer the guard, and what to do about it.

const GIVE_TOKEN: &str = "set HERDGUARD_ADMIN_TOKEN or HERDGUARD_TOKEN, or give --config";

/// The first field is the guard's `host:port`, except in the last two.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the admin address must be like 127.0.0.1:7481, with the port that `serve` logged")]
    Address,
    #[error("no guard is running at {0} ({1}); start `herdguard serve`, or give --admin")]
    NotRunning(String, String),
    #[error("the guard at {0} did not answer: {1}")]
    NoAnswer(String, String),
    #[error("what answers at {0} is not the admin API of herdguard; check --admin")]
    Stranger(String),
    #[error("the guard at {0} is too old for this command; upgrade it with `serve --replace`")]
    TooOld(String),
    #[error("the guard at {0} needs its token; {GIVE_TOKEN}")]
    TokenMissing(String),
    #[error("the guard at {0} has another token; {GIVE_TOKEN}")]
    TokenWrong(String),
    #[error("the guard at {0} speaks TLS; give --admin https://{0}, or --config")]
    NeedsTls(String),
    #[error("the guard at {0} does not speak TLS; give --admin http://{0}")]
    NotTls(String),
    #[error(
        "the guard at {0} has a certificate that is not trusted ({1}); give --config or --ca-file, \
         or use the name that the certificate has"
    )]
    Untrusted(String, String),
    #[error("cannot check the guard's certificate: {0}")]
    Certificates(String),
    #[error("{0}")]
    Refused(String),
}
