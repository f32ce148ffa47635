# Every key of a scenario that the release read.
name: checkout
description: The courier hangs for a while.
duration: 2m
step: 1s
instances: 2
traffic: {rate: 10/s, method: GET, path: /v1/track}
client: {timeout: 3s, attempts: 3, delay: 1s, base: 500ms, cap: 8s, retries_behind_guard: true}
api:
  capacity: 100/s
  latency: {min: 50ms, max: 150ms}
  queue: 1000
  cold_start: {speed: 25%, calls: 50}
outages: [{at: 10s, lasts: 10s, fault: hang}]
disconnects: [{at: 30s, clients: 5}]
loops: [{at: 40s, lasts: 30s, fault: reset, requests: 1, pause: 100ms}]
billing: {left: 100, price: 950, per: 1000, currency: RUB}
