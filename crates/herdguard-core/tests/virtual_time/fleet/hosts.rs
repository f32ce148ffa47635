//! An upstream of many hosts.

use super::rig::*;

/// One host in twenty is dead. A call's URL tells its host.
fn is_dead(host: u64) -> bool {
    host.is_multiple_of(20)
}

fn to_host(host: u64, serial: u64) -> Caller {
    post(serial << 20 | host).labelled(LabelKind::Host, host)
}

fn with_dead_hosts(terms: StoreParams, size: usize, failure: fn() -> Reply) -> Fleet {
    let policy = UpstreamPolicy { has_many_hosts: true, ..UpstreamPolicy::default() };
    let mut fleet = Fleet::on(terms, &policy, size, 1);
    fleet.set_api(|_| {
        move |send: &Attempt, _: &mut Jitter| {
            if is_dead(send.url % (1 << 20)) && send.at < at(60_000) {
                failure()
            } else {
                status(200)
            }
        }
    });
    fleet
}

fn open_breakers(fleet: &mut Fleet, n: usize) -> usize {
    fleet.steer(n, Upstream::snapshot).routes[0].open_breakers
}

#[test]
fn dead_hosts_cost_the_healthy_ones_nothing() {
    let failures: [fn() -> Reply; 3] = [|| status(503), || fault(Fault::Connect), hang];
    for (n, failure) in failures.into_iter().enumerate() {
        let mut fleet = with_dead_hosts([SQLITE, REDIS][n % 2], 1 + n % 2, failure);
        for serial in 0..12_000 {
            // Half of the calls are to the dead.
            let host =
                if serial % 2 == 0 { pick(serial, 1, 3000) } else { pick(serial, 2, 50) * 20 };
            let node = serial as usize / 2 % fleet.nodes.len();
            fleet.nodes[node].world.call(at(1000 + serial * 2), to_host(host, serial));
        }
        fleet.run_until(30_000);
        let healthy = fleet.calls().filter(|call| !is_dead(call.url() % (1 << 20)));
        assert_eq!(healthy.filter(|call| !call.served()).count(), 0, "failure {n}");
        assert!(n == 2 || (open_breakers(&mut fleet, 0) >= 50 && fleet.refused("breaker") > 4000));
        assert_eq!(fleet.steer(0, Upstream::snapshot).routes[0].breaker, BreakerState::Closed);
    }
}

#[test]
fn a_hosts_breaker_outlasts_a_restart_and_closes_when_it_is_back() {
    let mut fleet = with_dead_hosts(SQLITE, 1, || status(503));
    (0..800).for_each(|n| _ = fleet.nodes[0].world.call(at(1000 + n * 100), to_host(20, n)));
    fleet.run_until(20_050);
    fleet.restart(0);
    fleet.run_until(20_090);
    assert_eq!(open_breakers(&mut fleet, 0), 1);
    fleet.run_until(82_000);
    assert!(fleet.sent_in(20_000..60_000) <= 10, "{}", fleet.sent_in(20_000..60_000));
    assert_eq!(fleet.sent_in(78_000..81_000), 30);
    assert_eq!(open_breakers(&mut fleet, 0), 0);
}

#[test]
fn a_dead_host_that_is_no_longer_called_is_forgotten() {
    let mut fleet = with_dead_hosts(SQLITE, 1, || status(503));
    (0..50).for_each(|n| _ = fleet.nodes[0].world.call(at(1000 + n * 100), to_host(20, n)));
    fleet.finish(600_000);
    assert_eq!(open_breakers(&mut fleet, 0), 1);
    fleet.finish(1_000_000);
    assert_eq!((open_breakers(&mut fleet, 0), fleet.nodes[0].world.closings().len()), (0, 1));
}

#[test]
fn a_routes_limit_covers_all_hosts_together() {
    let quota = Limits { quotas: vec![Quota::new(10, Per::Day)], ..Limits::default() };
    let routes = vec![route("/orders", CallPolicy::default(), quota)];
    let policy = UpstreamPolicy { has_many_hosts: true, routes, ..UpstreamPolicy::default() };
    let mut fleet = Fleet::on(SQLITE, &policy, 1, 1);
    for n in 0..30 {
        fleet.nodes[0].world.call(at(100 + n * 20), to_host(n, n).on_route("/orders"));
    }
    fleet.finish(2000);
    assert_eq!((fleet.sent(), fleet.refused("quota")), (10, 20));
}
