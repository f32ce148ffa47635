//! The end of a server's life: giving way to a successor, and finishing its calls.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use herdguard_config::units::format_duration;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tracing::info;

use super::Server;
use super::drain::Drain;
use crate::admin::Admin;
use crate::guards::Guards;
use crate::handover::{Step, Successor, Successors};
use crate::orders::Orders;
use crate::usage::Pollers;

const CHECK_DRAIN_EVERY: Duration = Duration::from_millis(10);

impl Server {
    pub(super) async fn offer(&mut self, guards: &Guards, is_stopping: bool) {
        guards.share_store().await;
        self.successors
            .offer(self.ports.listeners().chain(self.admin.listener()), is_stopping)
            .await;
    }

    /// Gives up the admin API and the alerts, which a guard that is only stopping keeps.
    pub(super) async fn hand_over(&mut self, mut successor: Successor, guards: &Guards) {
        self.shared.is_replaced.store(true, Relaxed);
        self.admin.close().await;
        info!("replaced by process {}", successor.pid());
        let (alerts, earlier) = (Arc::clone(&guards.reporters.alerts), self.moving_alerts.take());
        self.moving_alerts = Some(spawn_local(async move {
            if let Some(taking_over) = earlier {
                let _ = taking_over.await;
            }
            alerts.hand_over(async |saved| successor.pass_on_alerts(saved).await).await;
        }));
    }

    /// Gives the number of connections that were still open, and so are cut.
    pub(super) async fn drain(
        &mut self,
        mut drain: Drain,
        orders: &mut Orders,
        guards: &Guards,
    ) -> usize {
        self.pollers = Pollers::default();
        self.ports.close().await;
        self.shared.stage.send_replace(drain.stage());
        info!("stopping; calls in progress have {} to finish", format_duration(drain.length));
        if self.ports.connections() > 0 {
            guards.share_store().await;
        }
        while self.ports.connections() > 0 && !drain.is_over() {
            tokio::select! {
                () = orders.stop() => match drain.is_ordered {
                    true => break,
                    false => drain.hurry(&self.config),
                },
                step = self.successors.next(true) => match step {
                    Step::Asked => self.offer(guards, true).await,
                    Step::Failed => {}
                    Step::Ready(successor) => self.hand_over(successor, guards).await,
                },
                () = sleep(CHECK_DRAIN_EVERY) => {}
            }
            let stage = drain.stage();
            self.shared.stage.send_if_modified(|old| std::mem::replace(old, stage) != stage);
        }
        self.ports.connections()
    }

    /// Ends the workers, and gives the listeners that are still open.
    pub(super) async fn finish(self, orders: &mut Orders) -> (Admin, Successors) {
        let Self { ports, admin, successors, moving_alerts, .. } = self;
        drop(ports);
        let finished = async {
            if let Some(task) = moving_alerts {
                let _ = task.await;
            }
            admin.finish().await;
        };
        tokio::select! {
            () = finished => {}
            () = orders.stop() => {}
        }
        (admin, successors)
    }
}
