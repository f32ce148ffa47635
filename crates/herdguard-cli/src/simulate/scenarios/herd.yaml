name: herd
description: >
  1,000 separate clients lose their calls at one instant. The API stays up, and can take 400 calls
  a second with 100 more in its queue.
duration: 30s
step: 100ms
instances: 1000
traffic: {rate: 50/s, path: /v1/updates}
client: {timeout: 3s, attempts: 4, delay: 1s, base: 1s, cap: 8s}
api:
  latency: {min: 40ms, max: 60ms}
  capacity: 400/s
  queue: 100
disconnects:
  - {at: 3s, clients: 1000}
