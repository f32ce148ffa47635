//! The rules that follow the guard's own state, and changes of settings.

use std::time::Duration;

use herdguard_core::detect::{MAX_FIRING, thresholds};

use crate::watcher::*;

const OPENED: EventKind = EventKind::BreakerOpened { lanes: LaneSet::ALL, trip: Trip::Fleet };
const CLOSED: EventKind = EventKind::BreakerClosed { lanes: LaneSet::ALL, outage: Duration::ZERO };

fn with_routes(names: impl IntoIterator<Item = impl AsRef<str>>) -> UpstreamPolicy {
    let routes = names.into_iter();
    let routes = routes.map(|name| route(name.as_ref(), CallPolicy::default(), Limits::default()));
    UpstreamPolicy { routes: routes.collect(), ..UpstreamPolicy::default() }
}

#[test]
fn an_outage_is_one_breaker_alert_with_its_totals() {
    let mut world = World::new(&UpstreamPolicy::default(), outage(10_000..50_000));
    world.poisson(45.0, at(120_000), get);
    world.run();
    let Incident { resolved, last, .. } = Watcher::new().watch(&world).only(Rule::BreakerOpen);
    let Evidence::BreakerOpen { refused, probes, lasted, .. } = last.evidence else { panic!() };
    let refusals = world.calls.iter().filter(|call| call.refused() == Some("breaker"));
    assert_eq!((refused, probes), (refusals.count() as u64, world.probes().len() as u64));
    assert_eq!(lasted, world.closings()[0].since(world.openings()[0]));
    assert_eq!(resolved, (seconds(world.closings()[0]) + 30.0).ceil());
}

#[test]
fn a_blip_is_no_alert_and_a_flapping_breaker_is_one() {
    let mut watcher = Watcher::new();
    for start in [0, 100, 110, 120, 130, 140] {
        watcher.happen(start, "", OPENED);
        watcher.happen(start + 2, "", CLOSED);
    }
    watcher.until(at(300_000));
    let Incident { fired, last, .. } = watcher.only(Rule::BreakerOpen);
    assert_eq!((fired, last.since), (111.0, at(100_000)));
    assert!(matches!(last.evidence, Evidence::BreakerOpen { openings: 5, .. }));
}

#[test]
fn a_flaky_api_empties_the_budget_once() {
    let api = |attempt: &Attempt, dice: &mut Jitter| {
        status(if attempt.at < at(120_000) && draw(dice) < 0.25 { 503 } else { 200 })
    };
    let mut world = World::new(&UpstreamPolicy::default(), api);
    world.poisson(45.0, at(240_000), get);
    world.run();
    let Incident { fired, last, .. } = Watcher::new().watch(&world).only(Rule::BudgetEmpty);
    let all = world.times(|kind| kind == EventKind::BudgetEmpty).len() as u64;
    assert!(matches!(last.evidence, Evidence::BudgetEmpty { denied, .. } if denied == all));
    assert!(fired <= 10.0);
}

#[test]
fn out_of_credit_lasts_until_a_call_succeeds() {
    let broke = answer(Answer { meaning: Meaning::OutOfCredit, ..Answer::plain(429) });
    let mut world = World::new(&UpstreamPolicy::default(), script(&[broke, broke, status(200)]));
    world.stream(at(0), 3, secs(3600), get);
    let Incident { fired, resolved, last, .. } = Watcher::of(world).only(Rule::OutOfCredit);
    assert_eq!((fired, resolved), (1.0, 7201.0));
    assert!(matches!(last.evidence, Evidence::OutOfCredit { responses: 2, .. }));
}

#[test]
fn a_store_that_comes_and_goes_is_one_alert_with_its_error() {
    let mut watcher = Watcher::new();
    for (down, up) in [(0, 2), (100, 120), (130, 150)] {
        watcher.happen(down, "", EventKind::StoreDown);
        watcher.happen(up, "", EventKind::StoreUp { outage: secs(up - down) });
    }
    watcher.until(at(300_000));
    let Incident { fired, resolved, last, .. } = watcher.only(Rule::StoreDown);
    let detail = Some("connection refused".to_owned());
    assert_eq!((fired, resolved), (105.0, 180.0));
    assert_eq!(last.evidence, Evidence::StoreDown { detail, refused: 0, lasted: secs(50) });
}

#[test]
fn an_alert_follows_its_route_through_a_reload_and_ends_with_it() {
    let thresholds = Thresholds::default();
    let mut watcher = Watcher::with(&thresholds, &with_routes(["/a", "/b"]));
    watcher.happen(0, "/b", OPENED);
    watcher.until(at(10_000));
    watcher.detectors.reconfigure(&thresholds, &with_routes(["/b"]));
    watcher.until(at(20_000));
    assert_eq!(watcher.detectors.firing()[0].route, RouteId::of("/b"));
    watcher.detectors.reconfigure(&thresholds, &with_routes(["/c"]));
    watcher.until(at(30_000));
    assert_eq!(watcher.only(Rule::BreakerOpen).resolved, 21.0);
}

#[test]
fn switching_rules_off_resolves_their_alerts_and_raises_no_more() {
    let mut watcher = Watcher::new();
    let trouble = |watcher: &mut Watcher, from: u64| {
        for kind in [OPENED, EventKind::StoreDown, EventKind::OutOfCredit] {
            watcher.happen(from, "", kind);
        }
        for now in paced(0.1, from as f64..from as f64 + 10.0) {
            watcher.logged(LoggedCall { timeout: true, ..call(now, 1) });
        }
    };
    trouble(&mut watcher, 0);
    assert_eq!(watcher.detectors.firing().len(), 5);
    let mut off = Thresholds::default();
    Rule::ALL.into_iter().for_each(|rule| off.switch_off(rule));
    watcher.detectors.reconfigure(&off, &UpstreamPolicy::default());
    trouble(&mut watcher, 20);
    assert_eq!((watcher.detectors.firing().len(), watcher.changes.len()), (0, 10));
}

#[test]
fn only_so_many_alerts_fire_at_once() {
    let policy = with_routes((0..100).map(|n| format!("/{n}")));
    let mut watcher = Watcher::with(&Thresholds::default(), &policy);
    (0..200).for_each(|n| watcher.happen(0, &format!("/{n}"), OPENED));
    watcher.until(at(10_000));
    assert_eq!((watcher.detectors.firing().len(), watcher.changes.len()), (MAX_FIRING, 64));
}

#[test]
fn extreme_settings_and_times_out_of_order_do_not_panic() {
    use thresholds::*;
    for (n, span, x) in [(0, Duration::ZERO, f64::NAN), (u32::MAX, Duration::MAX, f64::INFINITY)] {
        let (within, window, clear_after) = (span, span, span);
        let (baseline, accept_after) = (span, span);
        let mut detectors = Detectors::new(&Thresholds {
            retry_waves: Some(RetryWaves { waves: n, min_size: n, window, clear_after }),
            runaway_loop: Some(RunawayLoop { failures: n, repeats: n, within, clear_after }),
            rate_spike: Some(RateSpike {
                factor: x,
                floor: -x,
                window,
                baseline,
                accept_after,
                clear_after,
            }),
            timeouts: Some(Timeouts { count: n, within, clear_after }),
            ..Thresholds::default()
        });
        let mut dice = Jitter::new(1);
        for step in 0..20_000 {
            let base = if step < 10_000 { Time::ZERO } else { Time::NEVER - secs(150) };
            let at = base + ms(step % 10_000 / 50 * 1000) - dice.up_to(ms(step % 7 * 300));
            let timeout = draw(&mut dice) < 0.8;
            detectors
                .observe_logged(LoggedCall { at, timeout, ..call(0.0, step % 3) }, &String::new);
            detectors.tick(at, &[]);
        }
        detectors.tick(Time::ZERO, &[]);
    }
}

#[test]
fn an_idle_upstream_is_small() {
    assert!(size_of::<Detectors>() <= 1400, "{}", size_of::<Detectors>());
}
