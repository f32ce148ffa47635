//! What the policies cost for one call that succeeds and does no I/O, beside the usual pair of
//! crates. Those have no breaker, loop guard, concurrency limit, deadline or budget.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should say so")]

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::num::NonZeroU32;
use std::time::Instant;

use criterion::{Criterion, criterion_group, criterion_main};
use governor::{Quota, RateLimiter};
use herdguard::Guard;
use tokio::runtime::{Builder, Runtime};
use tower::retry::{Policy, RetryLayer};
use tower::{ServiceBuilder, ServiceExt, service_fn};

/// The highest rate there is, with a burst that these calls never use up.
const RATE: &str = "{limit: 1000000/s, burst: 1000000000}";

/// More than the loop guard's table holds.
const KEYS: usize = 100_000;

#[derive(Clone)]
struct Retries(u8);

impl<T, E> Policy<usize, T, E> for Retries {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut usize, result: &mut Result<T, E>) -> Option<Ready<()>> {
        self.0 = self.0.checked_sub(1).filter(|_| result.is_err())?;
        Some(ready(()))
    }

    fn clone_request(&mut self, request: &usize) -> Option<usize> {
        Some(*request)
    }
}

fn time(criterion: &mut Criterion, name: &str, runtime: &Runtime, call: impl AsyncFn(usize)) {
    criterion.bench_function(name, |bencher| {
        bencher.iter_custom(|calls| {
            runtime.block_on(async {
                let start = Instant::now();
                for number in 0..calls {
                    call(number as usize).await;
                }
                start.elapsed()
            })
        });
    });
}

fn decisions(criterion: &mut Criterion) {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let keys: Vec<_> = (0..KEYS).map(|number| format!("track/{number}")).collect();
    for (name, distinct) in [("herdguard, one key", 1), ("herdguard, distinct keys", KEYS)] {
        let builder = Guard::builder("api").set("rate", RATE).in_memory();
        let guard = runtime.block_on(builder.start()).unwrap();
        time(criterion, name, &runtime, async |number| {
            let call = guard.call(&keys[number % distinct]);
            black_box(call.run(|| ready(Ok::<_, Infallible>(number))).await.unwrap());
        });
    }

    let limiter = RateLimiter::direct(Quota::per_second(NonZeroU32::new(1_000_000_000).unwrap()));
    let limited = service_fn(|number: usize| ready(limiter.check().map(|()| number)));
    let service = ServiceBuilder::new().layer(RetryLayer::new(Retries(2))).service(limited);
    time(criterion, "governor and a tower retry layer", &runtime, async |number| {
        black_box(service.clone().oneshot(black_box(number)).await.unwrap());
    });
}

criterion_group!(benches, decisions);
criterion_main!(benches);
