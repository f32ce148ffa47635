storm:
  timeout_ms: 3000
  retries: 3 # expect: no-concurrency-limit
  retry_delay_ms: 2000
  retry_backoff: fixed # expect: no-backoff no-jitter
mended: &mended
  timeout_ms: 3000
  retries: 3
  retry_backoff: exponential
  retry_base_delay_ms: 500
  retry_max_delay_ms: 8000
  jitter: full
  max_concurrency: 20
merged:
  <<: *mended
  retries: -1 # expect: unbounded-retry
careless:
  url: https://api.example
  retry:
    attempts: 10 # expect: no-timeout no-concurrency-limit retries-client-errors unsafe-retry ignores-retry-after
    multiplier: 2 # expect: no-jitter uncapped-backoff
    status_codes: [404, 503]
    methods: [GET, POST]
    respect_retry_after: false
disabled: {timeout: 3, retries: 0, retry_backoff: fixed}
services:
  db:
    healthcheck: {interval: 5s, timeout: 3s, retries: 5}
  app:
    environment:
      - COURIER_RETRIES=unlimited # expect: unbounded-retry
---
resilience4j.retry:
  configs:
    calm: {waitDuration: 1s, enableExponentialBackoff: true, enableRandomizedWait: true}
  instances:
    courier:
      maxAttempts: 3 # expect: no-backoff no-jitter
    tracking:
      baseConfig: calm
    billing:
      baseConfig: calm
      maxAttempts: 12
      waitDuration: 2s # expect: uncapped-backoff
---
static_resources:
  routes:
    - match: {prefix: /calm}
      route:
        retry_policy: {retry_on: 5xx, num_retries: 2}
    - match: {prefix: /careless}
      route:
        timeout: 0s
        retry_policy:
          retry_on: retriable-status-codes # expect: no-timeout retries-client-errors ignores-retry-after
          retriable_status_codes: [404, 429]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
spec:
  http:
    - retries: {attempts: 2, perTryTimeout: 2s}
    - match: [{method: {exact: POST}}]
      retries:
        attempts: 3 # expect: no-timeout unsafe-retry
        retryOn: 5xx
