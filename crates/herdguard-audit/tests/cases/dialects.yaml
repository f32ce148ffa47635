resilience4j.retry.instances:
  flagsAlone:
    maxAttempts: 3 # expect: no-backoff no-jitter
    enableExponentialBackoff: true
    enableRandomizedWait: true
  capAlone:
    maxAttempts: 10
    waitDuration: 1s # expect: no-jitter uncapped-backoff
    enableExponentialBackoff: true
    exponentialMaxWaitDuration: 8s
---
spring.rabbitmq.template.retry:
  max-attempts: 3
  initial-interval: 1s # expect: no-backoff
---
methodConfig:
  - timeout: 2s
    retryPolicy: {maxAttempts: 4, initialBackoff: 0.1s, maxBackoff: 1s, backoffMultiplier: 3}
---
indexer: {max_retries: 2, retry_delay: 5}
---
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
spec:
  configPatches:
    - patch:
        value:
          route:
            retry_policy:
              retriable_status_codes: [404] # expect: retries-client-errors
