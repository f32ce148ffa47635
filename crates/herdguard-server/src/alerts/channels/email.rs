//! Plain-text email over SMTP.

use std::collections::BTreeSet;
use std::path::Path;

use herdguard_config::{Email, SmtpTls};
use herdguard_core::redact::without_secrets;
use herdguard_core::{Fault, Outcome};
use herdguard_runtime::trust::Trust;
use jiff::Timestamp;
use lettre::Address;
use lettre::message::header::ContentType;
use lettre::message::{Mailbox, MessageBuilder};
use lettre::transport::smtp::Error;
use lettre::transport::smtp::authentication::DEFAULT_MECHANISMS;
use lettre::transport::smtp::client::{AsyncSmtpConnection, TlsParameters};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::ClientId;

use super::{Fate, MAX_TEXT, Message, Undelivered};

/// How long a message that some recipients have is kept for one that the server has put off. The
/// messages behind it wait meanwhile.
const DEFERRED_SECONDS: i64 = 60;

pub struct Mailer {
    server: Email,
    tls: Option<(TlsParameters, Trust)>,
    from: Mailbox,
    to: Vec<Mailbox>,
    served: Served,
    /// The messages that were rejected since the last that was taken, and those just before it.
    rejected: BTreeSet<String>,
    passed_over: BTreeSet<String>,
}

/// Who has the latest message, so that a retry goes only to the others.
#[derive(Default)]
struct Served {
    message: String,
    recipients: Vec<Address>,
}

impl Mailer {
    pub fn new(email: &Email, ca_file: Option<&Path>) -> Result<Self, String> {
        let tls = match email.tls {
            SmtpTls::None => None,
            SmtpTls::StartTls | SmtpTls::Implicit => {
                // lettre takes no verifier. It checks only that the server holds its certificate's
                // key, and `connect` checks the certificate before anything is entrusted to it.
                let handshake = TlsParameters::builder(email.host.clone())
                    .dangerous_accept_invalid_certs(true)
                    .dangerous_accept_invalid_hostnames(true);
                Some((handshake.build().map_err(|error| error.to_string())?, Trust::new(ca_file)?))
            }
        };
        let mailbox = |address: &String| {
            let address = address.parse().map_err(|error| format!("{address}: {error}"))?;
            Ok::<_, String>(Mailbox::new(None, address))
        };
        Ok(Self {
            server: email.clone(),
            tls,
            from: mailbox(&email.from)?,
            to: email.to.iter().map(mailbox).collect::<Result<_, _>>()?,
            served: Served::default(),
            rejected: BTreeSet::new(),
            passed_over: BTreeSet::new(),
        })
    }

    /// Sends to every recipient that the server takes, and fails if any is left out.
    pub async fn send(&mut self, message: &Message) -> Result<(), Undelivered> {
        if self.served.message != message.id {
            self.served = Served { message: message.id.clone(), recipients: Vec::new() };
        }
        let letter = self.letter(message)?;
        let mut smtp = self.connect().await?;
        let sent = self.transact(&mut smtp, &letter).await;
        smtp.abort().await;
        let refusals = sent?;
        let refusal = refusals.iter().find(|(_, error)| !error.is_permanent()).or(refusals.first());
        let Some((recipient, error)) = refusal else { return Ok(()) };

        let failure = self.explain(error);
        let (reached, all) = (self.served.recipients.len(), self.to.len());
        let age = Timestamp::now().as_second().saturating_sub(message.made_at);
        Err(Undelivered {
            why: format!("it reached {reached} of {all} recipients; {recipient}: {}", failure.why),
            fate: Fate::hopeless_if(
                reached > 0 && (error.is_permanent() || age > DEFERRED_SECONDS),
            ),
            ..failure
        })
    }

    fn letter(&self, message: &Message) -> Result<Vec<u8>, Undelivered> {
        let letter = (self.to.iter().cloned().fold(MessageBuilder::new(), MessageBuilder::to))
            .from(self.from.clone())
            .subject(message.title())
            .message_id(Some(format!("<{}@{}>", message.id, self.from.email.domain())))
            .header(ContentType::TEXT_PLAIN)
            .body(message.text(MAX_TEXT));
        letter.map(|letter| letter.formatted()).map_err(|error| Undelivered {
            outcome: Outcome::status(400),
            why: error.to_string(),
            fate: Fate::Hopeless,
        })
    }

    /// Gives the recipients that were refused. lettre's own `send` would stop at the first. The
    /// addresses and the encoded letter are ASCII, so they need no extension.
    async fn transact(
        &mut self,
        smtp: &mut AsyncSmtpConnection,
        letter: &[u8],
    ) -> Result<Vec<(Address, Error)>, Undelivered> {
        let explain = |error| self.explain(&error);
        if let Some((username, password)) = &self.server.login {
            let login = (username.expose(), password.expose()).into();
            smtp.auth(DEFAULT_MECHANISMS, &login).await.map_err(explain)?;
        }
        smtp.command(Mail::new(Some(self.from.email.clone()), vec![])).await.map_err(explain)?;
        let (mut accepted, mut refusals) = (Vec::new(), Vec::new());
        let recipients = self.to.iter().map(|mailbox| &mailbox.email);
        for recipient in recipients.filter(|it| !self.served.recipients.contains(it)).cloned() {
            match smtp.command(Rcpt::new(recipient.clone(), vec![])).await {
                Ok(_) => accepted.push(recipient),
                Err(error) if error.status().is_some() => refusals.push((recipient, error)),
                Err(error) => return Err(explain(error)),
            }
        }
        if !accepted.is_empty() {
            smtp.command(Data).await.map_err(explain)?;
            if let Err(error) = smtp.message(letter).await {
                return Err(Undelivered {
                    fate: self.fate_of_letter(&error),
                    ..self.explain(&error)
                });
            }
            self.passed_over = std::mem::take(&mut self.rejected);
            self.served.recipients.extend(accepted);
        }
        Ok(refusals)
    }

    /// A 554 can be for spam, or for a sender that is not verified. It is about this letter if the
    /// server has taken another since it last rejected this one.
    fn fate_of_letter(&mut self, error: &Error) -> Fate {
        if blames_the_letter(error)
            || (error.is_permanent() && self.passed_over.contains(&self.served.message))
        {
            return Fate::Hopeless;
        }
        if !error.is_permanent() {
            return Fate::Retry;
        }
        self.rejected.insert(self.served.message.clone());
        Fate::Doubtful
    }

    /// With TLS, it gives only a connection whose certificate is trusted.
    async fn connect(&self) -> Result<AsyncSmtpConnection, Undelivered> {
        let (Email { host, port, tls, .. }, hello) = (&self.server, ClientId::default());
        let explain = |error| self.explain(&error);
        let is_implicit = matches!(tls, SmtpTls::Implicit);
        let at_once = self.tls.as_ref().filter(|_| is_implicit).map(|(first, _)| first.clone());
        let address = (host.as_str(), *port);
        let connecting = AsyncSmtpConnection::connect_tokio1(address, None, &hello, at_once, None);
        let mut smtp = connecting.await.map_err(explain)?;
        if let Some((handshake, trust)) = &self.tls {
            if !is_implicit {
                smtp.starttls(handshake.clone(), &hello).await.map_err(explain)?;
            }
            let verdict = trust.verify(&smtp.certificate_chain().map_err(explain)?, host);
            verdict.map_err(|error| Undelivered::fault(Fault::Tls, error.to_string()))?;
        }
        Ok(smtp)
    }

    /// SMTP's answers are given as the HTTP statuses that the retry policy treats alike.
    fn explain(&self, error: &Error) -> Undelivered {
        let outcome = match error {
            _ if error.is_transient() => Outcome::status(503),
            _ if error.is_permanent() || error.is_client() => Outcome::status(403),
            _ if error.is_tls() => Outcome::Failed(Fault::Tls),
            _ => Outcome::Failed(Fault::Connect),
        };
        let password = self.server.login.iter().map(|(_, password)| password.expose());
        let why = without_secrets(&error.to_string(), password);
        Undelivered { outcome, why, fate: Fate::Retry }
    }
}

/// Whether the reply to a letter says that it is too large or malformed. A bare 554 does not: servers
/// also give that for a sender that is not verified, which can be mended.
fn blames_the_letter(error: &Error) -> bool {
    let text = std::error::Error::source(error).map(ToString::to_string).unwrap_or_default();
    // An enhanced status code, by RFC 3463.
    match text.split_whitespace().next().and_then(|word| word.strip_prefix("5.")) {
        Some(code) => matches!(code, "2.3" | "3.4") || code.starts_with("6."),
        None => error.status().is_some_and(|code| u16::from(code) == 552),
    }
}
