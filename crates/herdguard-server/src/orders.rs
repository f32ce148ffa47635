//! What a running server can be told to do, and the signals that tell it.

use std::io;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::reload::Load;

pub enum Order {
    Stop,
    Reload(Load),
    /// Start a process that replaces this one.
    Respawn,
}

pub struct Orders {
    incoming: mpsc::UnboundedReceiver<Order>,
    /// The latest that came while another was under way.
    deferred: Option<Order>,
}

impl Orders {
    pub fn new(incoming: mpsc::UnboundedReceiver<Order>) -> Self {
        Self { incoming, deferred: None }
    }

    pub async fn next(&mut self) -> Order {
        match self.deferred.take() {
            Some(order) => order,
            None => self.incoming.recv().await.unwrap_or(Order::Stop),
        }
    }

    pub async fn stop(&mut self) {
        while let Some(order @ (Order::Reload(_) | Order::Respawn)) = self.incoming.recv().await {
            self.deferred = Some(order);
        }
    }
}

pub fn from_signals(load: Load) -> io::Result<mpsc::UnboundedReceiver<Order>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut user2 = signal(SignalKind::user_defined2())?;
    let (orders, ordered) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        loop {
            let order = tokio::select! {
                _ = terminate.recv() => Order::Stop,
                _ = interrupt.recv() => Order::Stop,
                _ = hangup.recv() => Order::Reload(Arc::clone(&load)),
                _ = user2.recv() => Order::Respawn,
            };
            if orders.send(order).is_err() {
                return;
            }
        }
    });
    Ok(ordered)
}
