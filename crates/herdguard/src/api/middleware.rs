//! Guarding a reqwest client.

use std::io;

use herdguard_core::Fault;
use herdguard_runtime::pipeline::{AttemptError, BoxError, Cause};
use http::{Extensions, Uri};
use reqwest::{Request, Response, ResponseBuilderExt};
use reqwest_middleware::{ClientWithMiddleware, Middleware, Next};

use super::body::{BoxBody, boxed};
use super::transport::{Client, Head, attempt_error, set_length};
use crate::{Body, Guard, Refusal};

impl Guard {
    /// Builds a reqwest client whose every request passes this guard.
    ///
    /// It sets the connect timeout from the upstream's `timeout.connect`, and turns off reqwest's
    /// own retries and redirects, which would send requests that the guard cannot count. A
    /// redirect comes back as a response. TLS is whatever your own `reqwest` dependency turns on.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    /// # let api = format!("http://{}", listener.local_addr()?);
    /// # tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback("delivered")).await });
    /// let guard = herdguard::Guard::builder("courier").rate("1/hour").start().await?;
    /// let client = guard.client(reqwest::Client::builder().no_proxy())?;
    /// let state = client.get(format!("{api}/v1/track/5512")).send().await?.text().await?;
    /// # assert_eq!(state, "delivered");
    ///
    /// let error = client.get(format!("{api}/v1/track/5513")).send().await.unwrap_err();
    /// let refusal = herdguard::Refusal::find(&error).unwrap();
    /// assert_eq!(refusal.reason(), herdguard::Reason::Rate);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If reqwest cannot build the client.
    pub fn client(&self, builder: reqwest::ClientBuilder) -> reqwest::Result<ClientWithMiddleware> {
        let policy = self.upstream.config.policy.calls_on(self.route.unwrap_or_default());
        let client = builder
            .retry(reqwest::retry::never())
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(policy.timeouts().connect)
            .build()?;
        let middleware = GuardMiddleware { guard: self.clone(), may_redirect: false };
        Ok(reqwest_middleware::ClientBuilder::new(client).with(middleware).build())
    }

    /// The middleware alone, for a stack of your own. Prefer [`client`](Self::client).
    ///
    /// Build the client with `.retry(reqwest::retry::never())`. As it may follow redirects, a
    /// failure to connect does not prove that nothing was sent, so it counts as a `reset`: it spends
    /// quota, and a POST is not retried after it.
    pub fn middleware(&self) -> GuardMiddleware {
        GuardMiddleware { guard: self.clone(), may_redirect: true }
    }
}

/// Passes every request of a reqwest client through a [`Guard`].
///
/// When retries end it gives the last response, whatever its status. With none, its error is
/// reqwest's own, or a `Middleware` error that holds a [`Refusal`] or an `io::Error` of the kind
/// `TimedOut`. A request's own `timeout` covers all of its attempts.
#[derive(Debug, Clone)]
pub struct GuardMiddleware {
    guard: Guard,
    may_redirect: bool,
}

#[async_trait::async_trait]
impl Middleware for GuardMiddleware {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let uri: Uri =
            request.url().as_str().parse().map_err(reqwest_middleware::Error::middleware)?;
        let guard = self.guard.clone().take_labels(request.headers_mut());
        let guard = guard.map_err(reqwest_middleware::Error::middleware)?;
        let body = request.body_mut().take().map(boxed);
        let (method, headers) = (request.method(), request.headers());
        let head = Head { method, uri: &uri, headers, timeout: request.timeout().copied() };
        let (has_body, may_redirect) = (body.is_some(), self.may_redirect);
        let rest = Rest { request: &request, has_body, may_redirect, extensions, next };
        let response = guard.send(head, body.unwrap_or_default(), rest).await;
        Ok(response.map_err(unbox)?.map(reqwest::Body::wrap).into())
    }
}

/// The middleware after this one, and the client.
struct Rest<'a, 'n> {
    /// Less its body.
    request: &'a Request,
    has_body: bool,
    may_redirect: bool,
    extensions: &'a mut Extensions,
    next: Next<'n>,
}

impl Client for Rest<'_, '_> {
    async fn send(
        &mut self,
        body: Body,
        length: Option<usize>,
    ) -> Result<http::Response<BoxBody>, AttemptError> {
        let own = |error| AttemptError::Caller(Cause::BadRequest(error));
        let mut request =
            self.request.try_clone().ok_or_else(|| own("the request cannot be copied".into()))?;
        set_length(request.headers_mut(), length);
        // Middleware that signs a request can read only plain bytes.
        *request.body_mut() = self.has_body.then(|| match body.as_bytes() {
            Some(bytes) => bytes.clone().into(),
            None => reqwest::Body::wrap(body),
        });
        match self.next.clone().run(request, self.extensions).await {
            Ok(response) => Ok(with_url(response)),
            Err(reqwest_middleware::Error::Reqwest(error)) if !error.is_builder() => {
                let late = error.is_timeout();
                let mut error = attempt_error(error.into());
                if let AttemptError::Upstream(failure) = &mut error
                    && (self.may_redirect || !failure.fault.is_unsent())
                    // Even after a redirect it is no failure of the API's, and a resend is safe.
                    && !(failure.fault == Fault::Local && self.request.method().is_idempotent())
                {
                    failure.fault = if late { Fault::Timeout } else { Fault::Reset };
                }
                Err(error)
            }
            Err(error) => Err(own(error.into())),
        }
    }
}

/// reqwest's conversion drops the URL, but its conversion back looks for one in an extension.
fn with_url(response: Response) -> http::Response<BoxBody> {
    let url = http::Response::builder().url(response.url().clone()).body(());
    let mut response = http::Response::from(response).map(boxed);
    response.extensions_mut().extend(url.unwrap_or_default().into_parts().0.extensions);
    response
}

/// Gives each error its type back, so that callers can match on it.
fn unbox(error: BoxError) -> reqwest_middleware::Error {
    use reqwest_middleware::Error;
    (error.downcast::<Error>().map(|error| *error))
        .or_else(|error| error.downcast().map(|error| Error::Reqwest(*error)))
        .or_else(|error| error.downcast::<Refusal>().map(|error| Error::middleware(*error)))
        .or_else(|error| error.downcast::<io::Error>().map(|error| Error::middleware(*error)))
        .unwrap_or_else(|error| Error::middleware(io::Error::other(error)))
}
