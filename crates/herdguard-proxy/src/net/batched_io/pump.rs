//! The task that makes a thread's batches of reads and writes.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Wake, Waker};

use slab::Slab;
use tokio::net::TcpStream;
use tokio::task::{spawn_local, unconstrained, yield_now};

use super::socket::{Batch, BufferedSocket};

/// The most callers that are read from before responses are looked for again. Finishing calls
/// before starting more keeps few enough in progress for their state to stay in the caches.
const REQUESTS_A_BATCH: usize = 32;

/// What a socket's peer sends.
#[derive(Clone, Copy)]
pub enum Traffic {
    Requests,
    Responses,
}

/// The number is unique in the process, so a key never finds another thread's socket.
#[derive(Clone, Copy)]
pub struct Key {
    place: usize,
    number: u64,
}

#[derive(Default)]
struct Sockets {
    all: Slab<(u64, BufferedSocket)>,
    batch: Batch,
}

/// Apart from `Sockets`, since a socket can signal while that is borrowed.
#[derive(Default)]
struct Pump {
    exists: Cell<bool>,
    asleep: Cell<bool>,
    waker: RefCell<Option<Waker>>,
    /// The places of the sockets that are ready, by what they bring.
    signalled: [RefCell<VecDeque<usize>>; 2],
}

thread_local! {
    static SOCKETS: RefCell<Sockets> = RefCell::default();
    static PUMP: Pump = Pump::default();
}

impl Pump {
    /// It joins the back of the run queue, so the tasks that are ready all run before it.
    fn wake(&self) {
        if self.asleep.replace(false) {
            self.waker.borrow().iter().for_each(Waker::wake_by_ref);
        }
    }
}

/// Wakers of sockets are called by the runtime that has them, and so on their own thread.
struct Signal(usize, Traffic);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // It fails only as the thread ends.
        let _ = PUMP.try_with(|pump| {
            pump.signalled[self.1 as usize].borrow_mut().push_back(self.0);
            pump.wake();
        });
    }
}

/// A thread can outlive its runtime, and the next one needs a pump of its own.
struct Running;

impl Drop for Running {
    fn drop(&mut self) {
        let _ = PUMP.try_with(|pump| {
            pump.exists.set(false);
            pump.asleep.set(false);
            pump.waker.take();
        });
    }
}

fn send() {
    SOCKETS.with_borrow_mut(|Sockets { all, batch }| {
        let mut unsent = std::mem::take(&mut batch.unsent);
        for place in unsent.drain(..) {
            all.get_mut(place).into_iter().for_each(|(_, socket)| socket.send(batch));
        }
        batch.unsent = unsent;
    });
}

fn attend(traffic: Traffic, most: usize) {
    let next = || PUMP.with(|pump| pump.signalled[traffic as usize].borrow_mut().pop_front());
    SOCKETS.with_borrow_mut(|Sockets { all, batch }| {
        for place in std::iter::from_fn(next).take(most) {
            all.get_mut(place).into_iter().for_each(|(_, socket)| socket.attend(batch));
        }
    });
}

/// Reads from every caller that has sent something, however many there are.
pub async fn catch_up() {
    yield_now().await;
    unconstrained(async { attend(Traffic::Requests, usize::MAX) }).await;
}

fn has_signals() -> bool {
    PUMP.with(|pump| pump.signalled.iter().any(|places| !places.borrow().is_empty()))
}

/// Gives up the thread once, after `before`.
async fn pause(before: impl FnOnce(&Waker)) {
    let mut before = Some(before);
    poll_fn(|cx| {
        before.take().map_or(Poll::Ready(()), |before| {
            before(cx.waker());
            Poll::Pending
        })
    })
    .await;
}

async fn run(_running: Running) {
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    PUMP.with(|pump| pump.waker.replace(Some(waker)));
    loop {
        if has_signals() {
            attend(Traffic::Responses, usize::MAX);
            attend(Traffic::Requests, REQUESTS_A_BATCH);
            // To the back of the run queue: behind the tasks that now have bytes, and then behind
            // those on the other side of the proxy, to which they pass them.
            pause(Waker::wake_by_ref).await;
            pause(Waker::wake_by_ref).await;
        }
        send();
        if has_signals() {
            // The runtime looks at the sockets before it comes back to a task that has yielded.
            yield_now().await;
        } else {
            pause(|_| PUMP.with(|pump| pump.asleep.set(true))).await;
        }
    }
}

pub fn adopt(stream: TcpStream, traffic: Traffic) -> Key {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    if !PUMP.with(|pump| pump.exists.replace(true)) {
        spawn_local(unconstrained(run(Running)));
    }
    SOCKETS.with_borrow_mut(|sockets| {
        let (place, number) = (sockets.all.vacant_key(), NEXT.fetch_add(1, Relaxed));
        sockets.all.insert((
            number,
            BufferedSocket::new(stream, place, Arc::new(Signal(place, traffic)).into()),
        ));
        Key { place, number }
    })
}

pub fn with_socket<T>(
    key: Key,
    act: impl FnOnce(&mut BufferedSocket, &mut Batch) -> T,
) -> Option<T> {
    SOCKETS.with_borrow_mut(|Sockets { all, batch }| {
        let (_, socket) = all.get_mut(key.place).filter(|(number, _)| *number == key.number)?;
        let was_empty = batch.unsent.is_empty();
        let result = act(socket, batch);
        if was_empty && !batch.unsent.is_empty() {
            PUMP.with(Pump::wake);
        }
        Some(result)
    })
}

pub fn close(key: Key) {
    let removed = SOCKETS.try_with(|sockets| {
        let all = &mut sockets.borrow_mut().all;
        all.get(key.place).filter(|(number, _)| *number == key.number)?;
        all.try_remove(key.place)
    });
    removed.into_iter().flatten().for_each(|(_, socket)| socket.close());
}
