//! Guarding a tower service of `http` requests.

use std::error::Error;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use herdguard_core::Fault;
use herdguard_runtime::pipeline::{AttemptError, Failure};
use http::{Request, Response, request};
use tower_layer::Layer;
use tower_service::Service;

use super::body::{BoxBody, boxed};
use super::transport::{Client, Head, attempt_error, set_length};
use crate::{Body, Guard};

impl Guard {
    /// A tower layer that guards every request of an HTTP client.
    ///
    /// ```
    /// # use {http::{Request, Response}, tower::{ServiceBuilder, ServiceExt}};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), tower::BoxError> {
    /// # let client = tower::service_fn(async |_| std::io::Result::Ok(Response::new(String::new())));
    /// let guard = herdguard::Guard::builder("courier").rate("60/s").start().await?;
    /// let service = ServiceBuilder::new().layer(guard.layer()).service(client);
    /// let request = Request::get("https://api.courier.example/v1/track/5512").body(String::new())?;
    /// let response = service.oneshot(request).await?;
    /// assert_eq!(response.headers()["herdguard-attempts"], "1");
    /// # Ok(()) }
    /// ```
    pub fn layer(&self) -> GuardLayer {
        GuardLayer(self.clone())
    }
}

/// Wraps a service in [`Guarded`]. Made by [`Guard::layer`].
#[derive(Debug, Clone)]
pub struct GuardLayer(Guard);

impl<S> Layer<S> for GuardLayer {
    type Service = Guarded<S>;

    fn layer(&self, inner: S) -> Guarded<S> {
        Guarded { guard: self.0.clone(), inner }
    }
}

/// A service whose every request passes a [`Guard`].
///
/// When retries end it gives the last response, whatever its status. With none, its error is a
/// [`Refusal`](crate::Refusal), an `io::Error` of the kind `TimedOut`, or the inner service's own.
///
/// An inner error counts as unsent, so that even a POST is retried, only if it is a connect error
/// of hyper-util's client or is caused by `ConnectionRefused`. Put any layer that follows redirects
/// outside this one.
///
/// It is always ready: each attempt waits for its own clone of the inner service.
#[derive(Debug, Clone)]
pub struct Guarded<S> {
    guard: Guard,
    inner: S,
}

impl<S, In, Out> Service<Request<In>> for Guarded<S>
where
    S: Service<Request<Body>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<Box<dyn Error + Send + Sync>>,
    In: http_body::Body<Data = Bytes> + Send + 'static,
    In::Error: Into<Box<dyn Error + Send + Sync>>,
    Out: http_body::Body<Data = Bytes> + Send + 'static,
    Out::Error: Into<Box<dyn Error + Send + Sync>>,
{
    type Response = Response<Body>;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let Self { guard, inner } = self.clone();
        let (mut parts, body) = request.map(boxed).into_parts();
        Box::pin(async move {
            let guard = guard.take_labels(&mut parts.headers)?;
            let request::Parts { method, uri, headers, .. } = &parts;
            let head = Head { method, uri, headers, timeout: None };
            guard.send(head, body, Inner { service: inner, parts: &parts }).await
        })
    }
}

struct Inner<'a, S> {
    service: S,
    parts: &'a request::Parts,
}

impl<S, Out> Client for Inner<'_, S>
where
    S: Service<Request<Body>, Response = Response<Out>> + Clone + Send,
    S::Future: Send,
    S::Error: Into<Box<dyn Error + Send + Sync>>,
    Out: http_body::Body<Data = Bytes> + Send + 'static,
    Out::Error: Into<Box<dyn Error + Send + Sync>>,
{
    async fn send(
        &mut self,
        body: Body,
        length: Option<usize>,
    ) -> Result<Response<BoxBody>, AttemptError> {
        // A service that has failed to get ready must not be used again.
        let mut service = self.service.clone();
        let unready = |error: S::Error| Failure::new(Fault::Connect, error);
        poll_fn(|cx| service.poll_ready(cx)).await.map_err(unready)?;
        let mut request = Request::from_parts(self.parts.clone(), body);
        set_length(request.headers_mut(), length);
        let response = service.call(request).await;
        Ok(response.map_err(|error| attempt_error(error.into()))?.map(boxed))
    }
}
