payments:
  base_url: https://pay.example
  timeout: 5s
  max_connections: 20
  retry:
    max_attempts: 5
    delay: 1s
search:
  retry_policy:
    maximum_attempts: 10
    initial_interval: 1s
    backoff_coefficient: 2.0 # expect: no-jitter uncapped-backoff
geocoder:
  retryCount: 3
  retryIntervalSeconds: 0 # expect: no-backoff
mail:
  retries: 4
  backoff: {type: exponential, delay: 1000, jitter: 0.5}
webhooks:
  retry_forever: true # expect: unbounded-retry
ledger:
  retry:
    enabled: false
    max_attempts: 100
    delay: 0
rates:
  retry:
    max_attempts: 4
    initial_delay: 200ms
    max_delay: 5s
    multiplier: 2
    jitter: false # the finding is on the line that sets the growth
  retry_strategy: exponential # expect: no-jitter
queue:
  attempts: 5
  backoff:
    type: fixed # expect: no-backoff no-jitter
    delay: 3000
tracking:
  max_retries: ${TRACKING_RETRIES:-3}
  retry_delay: 2s
exporter:
  retry_on_failure:
    enabled: true
    initial_interval: 5s
    max_interval: 30s
    max_elapsed_time: 300s
clients:
  - name: crm
    retries: 3
    retry_wait: 500ms
  - name: erp
    retries: 3
    retry_delays: [1, 5, 25] # expect: no-jitter
---
apiVersion: batch/v1
kind: Job
spec:
  backoffLimit: 4
---
- name: Wait for the package lock
  apt: {name: nginx}
  retries: 10
  delay: 5
  register: result
