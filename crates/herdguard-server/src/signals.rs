//! Turns signals into orders for the server.

use std::io;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::reload::Load;
use crate::server::Order;

pub fn listen(load: Load) -> io::Result<mpsc::UnboundedReceiver<Order>> {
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
