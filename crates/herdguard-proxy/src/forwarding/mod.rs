//! The guard as a forward proxy, for clients that take `HTTPS_PROXY` and not a base URL.

pub mod authority;
pub mod no_proxy;
pub mod reach;
mod stranger;

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use herdguard_core::{Fault, Outcome, Request};
use herdguard_runtime::driver::{Departs, Next, Subject};
use http::{Response, request};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::stranger::pass_on;
use crate::answer::OwnAnswer;
use crate::body::Download;
use crate::dispatch::{Entry, Origin};
use crate::settings::{Settings, Target};
use crate::upstream::Failure;
use crate::worker::Worker;
use crate::{connection, tunnel};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// Answers a CONNECT. For a host that the guard can see into, it always says yes and refuses
/// calls within: a refused CONNECT is a network error, which keeps a buggy loop alive.
pub async fn connect<'a>(
    worker: &Rc<Worker>,
    settings: &'a Settings,
    mut head: request::Parts,
) -> Result<Response<Download>, OwnAnswer<'a>> {
    let origin = Origin::of(&head.uri).filter(|_| head.uri.port().is_some());
    let (Some(origin), Some(caller)) = (origin, head.extensions.remove::<OnUpgrade>()) else {
        return Err(OwnAnswer::bad_request(None, "CONNECT needs a host and a port"));
    };
    let Some(target) = settings.target_at(&origin, "") else {
        let upstream = stranger::dial(settings, &origin).await?;
        return Ok(join(caller, upstream, stranger::IDLE));
    };
    let tls = match settings.authority.acceptors.get(&origin.host) {
        _ if target.url.scheme() == "http" => None,
        Some(acceptor) => Some(acceptor.clone()),
        None => {
            settings.warn_once(target.guard.name(), "blind", || {
                "a tunnel hides its requests, so each connection counts as one call; \
                 set `intercept: true` to guard every request"
                    .to_owned()
            });
            let upstream = open_blind(target, &head).await?;
            // The wait for a response is silence too, from outside the tunnel.
            let timeout = &target.guard.policy().calls.timeout;
            return Ok(join(caller, upstream, timeout.idle.max(timeout.attempt)));
        }
    };

    let (worker, name) = (Rc::clone(worker), target.guard.name().to_owned());
    spawn_local(async move {
        let Ok(caller) = caller.await.map(TokioIo::new) else { return };
        let entry = Entry::Tunnel(origin);
        let Some(tls) = tls else { return connection::serve(worker, caller, entry).await };
        match timeout(HANDSHAKE_TIME, tls.accept(caller)).await {
            Ok(Ok(caller)) => connection::serve(worker, caller, entry).await,
            Ok(Err(error)) => worker.settings().warn_once(&name, "distrust", || {
                format!("a client broke off the TLS handshake ({error}); does it trust ca.pem?")
            }),
            Err(_) => {}
        }
    });
    Ok(Response::new(Bytes::new().into()))
}

/// Without interception the guard sees only the connection, so that is the call that it guards.
async fn open_blind<'a>(
    target: &'a Target,
    head: &request::Parts,
) -> Result<TcpStream, OwnAnswer<'a>> {
    let name = target.guard.name();
    let subject = Subject::new(head.method.clone(), &head.uri, 0);
    let mut call = target.guard.begin(Request::default(), subject, Departs::Later);
    let mut failure = Failure::new(Fault::ConnectTimeout, "timed out");
    loop {
        let deadline = match call.admitted().await {
            Next::Send { deadline } => deadline,
            Next::Refuse(refusal) => return Err(OwnAnswer::refusal(name, refusal)),
            Next::Done { .. } => {
                return Err(OwnAnswer::fault(name, &failure).after(call.attempts(), false));
            }
        };
        let connect_by = Instant::now() + target.guard.policy().calls.timeout.connect;
        failure = match timeout_at(deadline.min(connect_by), target.endpoint.dial(true)).await {
            Ok(Ok(upstream)) => {
                call.report(Outcome::status(200), true);
                return Ok(upstream);
            }
            Ok(Err(failure)) => failure,
            Err(_) => Failure::new(Fault::ConnectTimeout, "timed out"),
        };
        call.report(Outcome::Failed(failure.fault), true);
    }
}

fn join(caller: OnUpgrade, upstream: TcpStream, idle: Duration) -> Response<Download> {
    tunnel::join(caller, async { Ok(upstream) }, idle);
    Response::new(Bytes::new().into())
}
