name: retry-storm
description: >
  12 instances call a partner 45 times a second. It hangs for 40 s and comes back with cold caches.
duration: 5m
instances: 12
traffic: {rate: 45/s, path: /v1/deliveries}
client: {timeout: 3s, attempts: 4, delay: 2s, base: 500ms, cap: 8s}
api:
  latency: {min: 80ms, max: 150ms}
  # The incident gives no figures for these three, so they are assumptions.
  capacity: 100/s
  queue: 1000
  cold_start: {speed: 25%, calls: 500}
outages:
  - {at: 1m, lasts: 40s, fault: hang}
