//! What a running server can be told to do, and the signals that tell it.

use std::io;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::reload::Load;

pub enum Order {
    Stop,
    Reload(Load),
}

pub struct Orders {
    incoming: mpsc::UnboundedReceiver<Order>,
    /// One that came while another was under way.
    reload: Option<Load>,
}

impl Orders {
    pub fn new(incoming: mpsc::UnboundedReceiver<Order>) -> Self {
        Self { incoming, reload: None }
    }

    pub async fn next(&mut self) -> Order {
        match self.reload.take() {
            Some(load) => Order::Reload(load),
            None => self.incoming.recv().await.unwrap_or(Order::Stop),
        }
    }

    pub async fn stop(&mut self) {
        while let Some(Order::Reload(load)) = self.incoming.recv().await {
            self.reload = Some(load);
        }
    }
}

pub fn from_signals(load: Load) -> io::Result<mpsc::UnboundedReceiver<Order>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let (orders, ordered) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        loop {
            let order = tokio::select! {
                _ = terminate.recv() => Order::Stop,
                _ = interrupt.recv() => Order::Stop,
                _ = hangup.recv() => Order::Reload(Arc::clone(&load)),
            };
            if orders.send(order).is_err() {
                return;
            }
        }
    });
    Ok(ordered)
}
