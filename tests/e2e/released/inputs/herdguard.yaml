# Every key that the release read, in at least one of its places. It is only checked, never served.
listen: 127.0.0.1:7480
admin: 127.0.0.1:7481
auth: {token: secret}
allowed_hosts: [guard.example]
workers: 2
drain: 10s
store: data
fleet_size: 3
access_log: stdout
intercept: true
unknown_hosts: tunnel
proxy: {url: "http://proxy.example:3128", except: [internal.example]}
alerts:
  telegram: {token: "1:a", chat_id: -100, thread_id: 7, api_url: "https://bots.example"}
  slack: {url: "https://slack.example/hook", headers: {X-Key: secret}}
  webhook: {url: "https://hooks.example/in", headers: {X-Key: secret}}
  alertmanager: {url: "http://alertmanager.example:9093", headers: {X-Key: secret}}
  email:
    host: smtp.example
    port: 587
    tls: starttls
    username: guard
    password: secret
    from: guard@example.com
    to: [ops@example.com]
  ca_file: ca.pem
  group_interval: 30s
  rules:
    retry-waves: {waves: 3, min_size: 10, window: 5m, clear_after: 60s}
    runaway-loop: {failures: 12, repeats: 25, within: 15s, clear_after: 60s}
    rate-spike: {factor: 3, floor: 5, window: 60s, baseline: 15m, accept_after: 1h, clear_after: 60s}
    timeouts: {count: 5, within: 60s, clear_after: 60s}
    breaker-open: {after: 3s, clear_after: 30s}
    budget-empty: {count: 10, within: 60s, clear_after: 60s}
    quota-pace: {projected: 110%, min_used: 10%}
    quota-low: {left: 10%}
    quota-spent: "on"
    usage-drift: {share: 5%, min_units: 100}
    out-of-credit: {clear_after: 60s}
    store-down: {after: 5s, clear_after: 30s}
defaults:
  timeout: {connect: 5s, attempt: 10s, total: 30s, idle: 60s}
  retry:
    attempts: 3
    backoff: full-jitter
    base: 500ms
    cap: 8s
    when: [connect, reset, timeout, 408, 429, 5xx]
    grpc_codes: [unavailable]
    non_idempotent: keyed
    budget: 10%
    budget_floor: 10
    on_empty_budget: open-breaker
    replay_buffer: 1MiB
  breaker: {failure_rate: 50%, window: 20, probe_after: 1s, probe_max: 15s, wait: 1s}
  loops: {after: 5, hold_max: 30s, ignore_params: [ts], max_repeats: 100/min}
  concurrency: {limit: 64}
  rate: {limit: 60/s, burst: 6}
  wait: 1s
  presets: [anthropic, github, google, openai, shopify]
  classify:
    - {status: 200, pointer: /error/code, equals: [THROTTLED], means: rate-limit}
    - {status: [402, 429], header: X-Balance, equals: 0, means: out-of-credit}
upstreams:
  short: https://short.example
  courier:
    url: https://courier.example/v1
    listen: 127.0.0.1:7482
    tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}
    connection_max_age: 60s
    protocol: http2
    alerts: {rules: {budget-empty: "off"}}
    rate: [60/s, 5000/hour]
    quota:
      - limit: 100000
        per: month
        timezone: Europe/Moscow
        reset_day: 5
        on_limit: allow
        overage: {price: 950, per: 1000, currency: RUB, max_spend: 5000}
        usage: {url: /usage, every: 1h, used: /used, headers: {X-Key: secret}, used_header: X-Used}
      - limit: 200000
        per: day
        usage: {url: /today, remaining: /left, remaining_header: X-Left}
    routes:
      - name: reserve
        path: /slots
        methods: [POST]
        cost: 5
        concurrency: 4
        rate: 1/s
        quota: 1000/hour
        # This draws a warning, so that the report has a finding.
        retry: {backoff: fixed}
