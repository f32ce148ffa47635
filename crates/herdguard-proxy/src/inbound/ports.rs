//! The listeners for callers, which a reload can add to and take from.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use herdguard_config::Config;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;

use super::worker::Accepted;
use crate::net::inherited::Inherited;
use crate::net::listener::{ListenError, Listener};
use crate::settings::Port;

pub const MAX_CONNECTIONS: usize = 50_000;

pub struct Ports {
    workers: Vec<mpsc::UnboundedSender<Accepted>>,
    /// Where connections are accepted.
    runtime: Handle,
    /// Each new listener waits until its entry is dropped.
    held_back: Vec<oneshot::Sender<()>>,
    room: Arc<Semaphore>,
    shared: Option<Accepting>,
    own: HashMap<Key, (u64, Accepting)>,
    /// The upstream behind each listener, and behind closed ones that may still have connections.
    names: HashMap<u64, String>,
    next_id: u64,
}

struct Accepting {
    listener: Arc<Listener>,
    task: JoinHandle<()>,
    /// Whether the log last said that it speaks TLS.
    announced: Option<bool>,
}

/// A fixed address keeps its socket when it passes to another upstream. Port 0 goes by the name.
#[derive(PartialEq, Eq, Hash)]
struct Key(SocketAddr, Option<String>);

/// Sockets that are bound, and not yet accepting.
pub struct Bound(Vec<(Key, Listener)>);

fn wanted(config: &Config) -> impl Iterator<Item = (Key, &str)> {
    config.upstreams.iter().filter_map(|upstream| {
        let (address, name) = (upstream.listen?, upstream.name.as_str());
        Some((Key(address, (address.port() == 0).then(|| name.to_owned())), name))
    })
}

impl Ports {
    pub fn new(workers: Vec<mpsc::UnboundedSender<Accepted>>, runtime: Handle) -> Self {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let (held_back, own, names) = Default::default();
        Self { workers, runtime, held_back, room, shared: None, own, names, next_id: 0 }
    }

    pub fn listen(
        &self,
        address: SocketAddr,
        purpose: &str,
        inherited: &mut Inherited,
    ) -> Result<Listener, ListenError> {
        let _on_accepting_thread = self.runtime.enter();
        Listener::open(address, purpose, inherited)
    }

    /// Starts the new listeners, once the settings know of them.
    pub fn start_accepting(&mut self) {
        self.held_back.clear();
    }

    pub fn open_shared(&mut self, listener: Listener) {
        self.shared = Some(self.accept(listener, Port::Shared));
    }

    /// Binds the upstreams' own listeners that are not open yet. Nothing else changes.
    pub fn bind(&self, config: &Config, inherited: &mut Inherited) -> Result<Bound, ListenError> {
        let new = wanted(config).filter(|(key, _)| !self.own.contains_key(key));
        let bind =
            |(key, name): (Key, _)| self.listen(key.0, name, inherited).map(|socket| (key, socket));
        new.map(bind).collect::<Result<_, _>>().map(Bound)
    }

    /// Gives the upstream behind each port.
    pub fn switch(&mut self, config: &Config, bound: Bound) -> HashMap<u64, String> {
        for (key, listener) in bound.0 {
            let id = self.next_id;
            self.next_id += 1;
            let accepting = self.accept(listener, Port::Own(id));
            self.own.insert(key, (id, accepting));
        }
        let wanted: HashMap<_, _> = wanted(config).collect();
        self.own.retain(|key, (id, accepting)| {
            match wanted.get(key) {
                Some(&name) => drop(self.names.insert(*id, name.to_owned())),
                None => accepting.task.abort(),
            }
            wanted.contains_key(key)
        });
        self.announce(config.listen_tls.is_some());
        self.names.retain(|_, name| config.upstreams.iter().any(|each| each.name == *name));
        self.names.clone()
    }

    /// Logs the listeners that are new, or whose scheme has changed.
    fn announce(&mut self, is_tls: bool) {
        let mut own: Vec<_> = self.own.values_mut().collect();
        own.sort_by_key(|(id, _)| *id);
        for accepting in self.shared.iter_mut().chain(own.into_iter().map(|(_, it)| it)) {
            if accepting.announced.replace(is_tls) != Some(is_tls) {
                accepting.listener.announce(is_tls);
            }
        }
    }

    /// Ends service on connections that came in on listeners which are now closed.
    pub fn forget_closed(&mut self) {
        self.names.clear();
    }

    fn accept(&mut self, listener: Listener, port: Port) -> Accepting {
        let listener = Arc::new(listener);
        let mut turns = self.workers.clone().into_iter().cycle();
        let accepting =
            Arc::clone(&listener).accept(Arc::clone(&self.room), move |socket, permit| {
                if let (Ok(socket), Some(worker)) = (socket.into_std(), turns.next()) {
                    // It fails only once the worker has stopped.
                    let _ = worker.send(Accepted { socket, port, permit });
                }
            });
        let (hold, released) = oneshot::channel();
        self.held_back.push(hold);
        let task = self.runtime.spawn(async {
            let _ = released.await;
            accepting.await;
        });
        Accepting { listener, task, announced: None }
    }

    /// Those that are open, the shared one first.
    pub fn listeners(&self) -> impl Iterator<Item = &Listener> {
        let own = self.own.values().map(|(_, accepting)| accepting);
        self.shared.iter().chain(own).map(|accepting| &*accepting.listener)
    }

    /// Connections that are not accepted yet stay queued for any other process that has the socket.
    pub async fn close(&mut self) {
        let own = self.own.drain().map(|(_, (_, accepting))| accepting);
        for Accepting { task, .. } in own.chain(self.shared.take()) {
            task.abort();
            let _ = task.await;
        }
    }

    /// Callers' connections, once the listeners are closed: an open one holds a permit in advance.
    pub fn connections(&self) -> usize {
        MAX_CONNECTIONS - self.room.available_permits()
    }
}
