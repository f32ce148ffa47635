name: runaway-loop
description: >
  A worker polls a paid API whose quota is nearly spent. For 20 minutes four orders meet a network
  error, and a loop with no bound sends each again.
duration: 30m
instances: 1
traffic: {rate: 2/s, path: /v1/track}
client: {timeout: 3s, attempts: 3, delay: 100ms, base: 500ms, cap: 8s}
api:
  # With the pause below, this is chosen to give the incident's 35 calls a second.
  latency: {min: 10ms, max: 19ms}
  capacity: 500/s
loops:
  - {at: 5m, lasts: 20m, fault: reset, requests: 4, pause: 100ms}
# Assumed: enough is left for the ordinary traffic, and little more.
billing: {left: 4000, price: 950, per: 1000, currency: RUB}
