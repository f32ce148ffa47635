//! Running hyper's side of an HTTP/1 connection.
//!
//! It has a task of its own. But while a call waits for a response, that call's task runs it, which
//! saves two switches between tasks for each request.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;
use tokio::task::{AbortHandle, spawn_local, unconstrained};
use tokio::time::Instant;

use crate::net::alarm::Alarm;

pub struct Engine {
    shared: Rc<Shared>,
    alarm: Alarm,
    task: AbortHandle,
}

struct Shared {
    /// `None` once it has ended.
    connection: RefCell<Option<Pin<Box<dyn Future<Output = ()>>>>>,
    relay: Arc<Relay>,
    /// `relay`, as the waker that the connection is always polled with.
    waker: Waker,
}

/// Passes the connection's wake-ups to whichever task is running it. All of this happens on one
/// thread; a waker only has to be `Sync`.
struct Relay {
    due: AtomicBool,
    /// A call has the connection.
    lent: AtomicBool,
    /// That call is between polls, and so has to be woken.
    waiting: AtomicBool,
    call: Mutex<Waker>,
    own: OnceLock<Waker>,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.due.store(true, Relaxed);
        if !self.lent.load(Relaxed) {
            self.own.get().into_iter().for_each(Waker::wake_by_ref);
        } else if self.waiting.load(Relaxed) {
            self.call.lock().wake_by_ref();
        }
    }
}

impl Shared {
    /// Polls the connection if it has been woken. It is ready once that has ended.
    fn turn(&self) -> Poll<()> {
        let mut connection = self.connection.borrow_mut();
        if self.relay.due.load(Relaxed) {
            self.relay.due.store(false, Relaxed);
            let cx = &mut Context::from_waker(&self.waker);
            connection.take_if(|connection| connection.as_mut().poll(cx).is_ready());
        }
        if connection.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }
}

/// Hands the connection back to its own task, however the call ends.
struct Loan<'a>(&'a Shared);

impl<'a> Loan<'a> {
    fn new(shared: &'a Shared) -> Self {
        shared.relay.lent.store(true, Relaxed);
        shared.relay.waiting.store(false, Relaxed);
        Self(shared)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let Shared { connection, relay, waker } = self.0;
        relay.lent.store(false, Relaxed);
        if relay.due.load(Relaxed) || connection.borrow().is_none() {
            waker.wake_by_ref();
        }
    }
}

impl Engine {
    pub fn start(connection: impl Future + 'static) -> Self {
        let relay = Arc::new(Relay {
            due: true.into(),
            lent: false.into(),
            waiting: false.into(),
            call: Mutex::new(Waker::noop().clone()),
            own: OnceLock::new(),
        });
        // Its errors reach the request that they cut short.
        let connection: Pin<Box<dyn Future<Output = ()>>> =
            Box::pin(async move { drop(connection.await) });
        let waker = Arc::clone(&relay).into();
        let shared = Rc::new(Shared { connection: Some(connection).into(), relay, waker });
        let own = Rc::clone(&shared);
        let task = spawn_local(poll_fn(move |cx| {
            own.relay.own.get_or_init(|| cx.waker().clone());
            if own.relay.lent.load(Relaxed) { Poll::Pending } else { own.turn() }
        }));
        Self { shared, alarm: Alarm::new(), task: task.abort_handle() }
    }

    /// Closes the connection once this is dropped too.
    pub fn stop(&self) {
        self.task.abort();
    }

    /// Forgets the wake-ups that `act` causes, if it returns true.
    pub fn quietly(&self, act: impl FnOnce() -> bool) {
        let (_loan, relay) = (Loan::new(&self.shared), &self.shared.relay);
        let was_due = relay.due.load(Relaxed);
        if act() {
            relay.due.store(was_due, Relaxed);
        }
    }

    /// Runs the connection until the future that `send` returns is ready, or else until the
    /// deadline. Nothing but the connection may complete that future.
    pub async fn run<F: Future>(
        &mut self,
        deadline: Instant,
        send: impl FnOnce() -> F,
    ) -> Option<F::Output> {
        let (loan, relay) = (Loan::new(&self.shared), &*self.shared.relay);
        // It is given no waker, so the runtime must not put it off for having run too long.
        let mut response = pin!(unconstrained(send()));
        poll_fn(|cx| {
            relay.waiting.store(false, Relaxed);
            let _ = loan.0.turn();
            let unwoken = &mut Context::from_waker(Waker::noop());
            if let Poll::Ready(response) = response.as_mut().poll(unwoken) {
                return Poll::Ready(Some(response));
            }
            if self.alarm.poll_until(deadline, &mut Context::from_waker(&loan.0.waker)).is_ready() {
                return Poll::Ready(None);
            }
            relay.call.lock().clone_from(cx.waker());
            relay.waiting.store(true, Relaxed);
            if relay.due.load(Relaxed) {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await
    }
}
