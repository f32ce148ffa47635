//! Plain-text email over SMTP.

use std::path::Path;

use herdguard_config::{Email, Secret, SmtpTls};
use herdguard_core::redact::without_secrets;
use herdguard_core::{Fault, Outcome};
use lettre::message::header::ContentType;
use lettre::message::{Mailbox, MessageBuilder};
use lettre::transport::smtp::Error;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Tokio1Executor};

use super::{MAX_TEXT, Message, Undelivered};

pub struct Mailer {
    smtp: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
    to: Vec<Mailbox>,
    password: Option<Secret>,
}

impl Mailer {
    pub fn new(email: &Email, ca_file: Option<&Path>) -> Result<Self, String> {
        let tls = match email.tls {
            SmtpTls::StartTls => Tls::Required(trust(&email.host, ca_file)?),
            SmtpTls::Implicit => Tls::Wrapper(trust(&email.host, ca_file)?),
            SmtpTls::None => Tls::None,
        };
        // lettre calls a builder dangerous until it has been given its TLS settings.
        let smtp = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&email.host);
        let mut smtp = smtp.port(email.port).tls(tls);
        if let Some((username, password)) = &email.login {
            smtp = smtp.credentials((username.expose(), password.expose()).into());
        }
        let mailbox = |address: &String| {
            let address = address.parse().map_err(|error| format!("{address}: {error}"))?;
            Ok::<_, String>(Mailbox::new(None, address))
        };
        Ok(Self {
            smtp: smtp.build(),
            from: mailbox(&email.from)?,
            to: email.to.iter().map(mailbox).collect::<Result<_, _>>()?,
            password: email.login.clone().map(|(_, password)| password),
        })
    }

    pub async fn send(&self, message: &Message) -> Result<(), Undelivered> {
        let letter = (self.to.iter().cloned().fold(MessageBuilder::new(), MessageBuilder::to))
            .from(self.from.clone())
            .subject(message.title())
            .message_id(Some(format!("<{}@{}>", message.id, self.from.email.domain())))
            .header(ContentType::TEXT_PLAIN)
            .body(message.text(MAX_TEXT));
        let letter = letter.map_err(|error| Undelivered {
            outcome: Outcome::status(400),
            why: error.to_string(),
            hopeless: true,
        })?;
        self.smtp.send(letter).await.map(drop).map_err(|error| self.explain(&error))
    }

    /// SMTP's answers are given as the HTTP statuses that the retry policy treats alike.
    fn explain(&self, error: &Error) -> Undelivered {
        let outcome = match error {
            _ if error.is_transient() => Outcome::status(503),
            _ if error.is_permanent() || error.is_client() => Outcome::status(403),
            _ if error.is_tls() => Outcome::Failed(Fault::Tls),
            _ => Outcome::Failed(Fault::Connect),
        };
        let why = without_secrets(&error.to_string(), self.password.iter().map(Secret::expose));
        // Too large, or refused for its content. A wrong login or address can be mended.
        let hopeless = error.status().is_some_and(|code| matches!(code.into(), 552u16 | 554));
        Undelivered { outcome, why, hopeless }
    }
}

fn trust(host: &str, ca_file: Option<&Path>) -> Result<TlsParameters, String> {
    let mut builder = TlsParameters::builder(host.to_owned());
    if let Some(path) = ca_file {
        let name = path.display();
        let pem = std::fs::read(path).map_err(|error| format!("cannot read {name}: {error}"))?;
        let roots = Certificate::from_pem(&pem);
        builder = builder.add_root_certificate(roots.map_err(|error| format!("{name}: {error}"))?);
    }
    builder.build().map_err(|error| error.to_string())
}
