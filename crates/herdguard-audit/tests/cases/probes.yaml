healthcare_api:
  retries: 3
  retry_backoff: fixed # expect: no-backoff no-jitter
example_api:
  retries: 3
  retry_backoff: fixed # expect: no-backoff no-jitter
healthCheck:
  retries: 3
  retry_backoff: fixed
examples:
  api:
    retries: 3
    retry_backoff: fixed
