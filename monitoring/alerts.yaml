# Prometheus rules for herdguard. Test them with `promtool test rules alerts.test.yaml`.
# docs/runbook.md has an entry for each alert.
#
# Counters are summed over instances. A quota or spend gauge already holds the whole fleet's figure
# on every instance, so it takes `max`. The windows assume a scrape at least every 30 s.
groups:
  - name: herdguard-traffic
    rules:
      - record: target:herdguard_calls:rate1m
        expr: sum by (target) (rate(herdguard_calls_total[1m]))

      # The mean of 15 minutes. It stands still during a spike, which it would otherwise absorb,
      # but for an hour at most, after which the new rate is taken as normal.
      - record: target:herdguard_calls:baseline
        expr: |
          (
            target:herdguard_calls:baseline
            and on (target) ALERTS_FOR_STATE{alertname="HerdguardRateSpike"} > time() - 3600
          )
          or (
            avg_over_time(target:herdguard_calls:rate1m[15m] offset 1m)
            and target:herdguard_calls:rate1m offset 10m
          )

      - alert: HerdguardRateSpike
        expr: |
          target:herdguard_calls:rate1m > 3 * target:herdguard_calls:baseline
          and target:herdguard_calls:rate1m > 5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.target }} are over 3 times their usual rate.
          description: Look for a loop, or a new caller.

      - alert: HerdguardRunawayLoop
        expr: |
          sum by (target) (rate(herdguard_refusals_total{reason="loop"}[1m])) > 0.5
          or max by (target) (herdguard_alerts_firing{rule="runaway-loop"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A caller keeps repeating a request to {{ $labels.target }}.
          description: The guard's log and its /api/alerts name the request. Stop the loop.

      # Waves are seconds apart, which scrapes cannot show, so this relays the guard's detector.
      - alert: HerdguardRetryWaves
        expr: max by (target) (herdguard_alerts_firing{rule="retry-waves"}) > 0
        labels: {severity: critical}
        annotations:
          summary: Callers of {{ $labels.target }} are retrying in step.
          description: Give their retries jitter, or leave retries to the guard.

      - record: target:herdguard_retries_wanted:rate1m
        expr: |
          sum by (target) (
            rate(herdguard_repeated_calls_total[1m])
            + rate(herdguard_retries_total[1m])
            + rate(herdguard_retries_denied_total[1m])
          )

      - alert: HerdguardRetryStorm
        expr: |
          target:herdguard_retries_wanted:rate1m > 0.25 * target:herdguard_calls:rate1m
          and target:herdguard_retries_wanted:rate1m > 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Retries to {{ $labels.target }} come to over a quarter of its calls.
          description: Check the provider's status, and callers that retry on their own.

      - record: target:herdguard_timeouts:increase1m
        expr: |
          sum by (target) (increase(outbound_http_requests_total{result="timeout"}[1m]))
          + sum by (target) (increase(herdguard_unsent_attempts_total{fault="timeout"}[1m]))

      - alert: HerdguardTimeouts
        expr: |
          target:herdguard_timeouts:increase1m >= 5
          and target:herdguard_timeouts:increase1m
            > sum by (target) (increase(outbound_http_requests_total{result!="timeout"}[1m]))
        labels: {severity: warning}
        annotations:
          summary: Most attempts to {{ $labels.target }} time out.
          description: Check the provider's status and the network.

      # The other reasons have alerts of their own.
      - record: target:herdguard_refusals:increase1m
        expr: |
          sum by (target) (
            increase(herdguard_refusals_total{reason=~"rate|concurrency|tokens|paused|unlabelled"}[1m])
          )

      - alert: HerdguardRefusals
        expr: |
          target:herdguard_refusals:increase1m >= 5 >= 0.1 * 60 * target:herdguard_calls:rate1m
          or max by (target) (herdguard_alerts_firing{rule="refusals"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The guard is refusing calls to {{ $labels.target }}.
          description: The guard's log and its /api/alerts name the caller and the setting.

      - record: target:herdguard_retries:increase1m
        expr: sum by (target) (increase(herdguard_retries_total[1m]))

      - record: target:herdguard_unsent_attempts:increase1m
        expr: sum by (target) (increase(herdguard_unsent_attempts_total[1m]))

      # An attempt that was followed by a retry did not end its call. A 401 or 403 counts as half, as
      # a few customers' own keys can cause those.
      - record: target:herdguard_errors:increase1m
        expr: |
          sum by (target) (
            increase(outbound_http_requests_total{result=~"failure|rate-limit|reset|timeout"}[1m])
          )
          + sum by (target) (increase(herdguard_auth_failures_total[1m])) / 2
          + target:herdguard_unsent_attempts:increase1m
          - target:herdguard_retries:increase1m

      - alert: HerdguardErrors
        expr: |
          target:herdguard_errors:increase1m >= 5 >= 0.1 * (
            sum by (target) (increase(outbound_http_requests_total[1m]))
            + target:herdguard_unsent_attempts:increase1m
            - target:herdguard_retries:increase1m
          )
          or max by (target) (herdguard_alerts_firing{rule="errors"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Many calls to {{ $labels.target }} end in an error.
          description: Check the API key, and the provider's status.

      # The histogram cannot tell a slowdown from a batch of longer calls, so this relays the guard's detector.
      - alert: HerdguardSlow
        expr: max by (target) (herdguard_alerts_firing{rule="slow"}) > 0
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.target }} take several times as long as usual.
          description: Check the provider's status and the network.

      - alert: HerdguardBreakerOpen
        expr: >-
          min by (target, route) (herdguard_breaker_state{state="closed"}) == 0
          or max by (target, route) (herdguard_open_breakers) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A breaker of {{ $labels.target }} has not been closed for a minute.
          description: The provider is failing, on some lanes or on all. Calls resume when a probe succeeds.

      - alert: HerdguardOutOfCredit
        expr: sum by (target) (increase(outbound_http_requests_total{result="out-of-credit"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: An account at {{ $labels.target }} is out of credit.
          description: Top it up with the provider.

  - name: herdguard-quotas
    rules:
      - record: target_route_per:herdguard_quota_used_units:max
        expr: max by (target, route, per) (herdguard_quota_used_units)

      - record: target_route_per:herdguard_quota_limit_units:max
        expr: max by (target, route, per) (herdguard_quota_limit_units)

      # A limit of 0 means that every call is paid for, so it is neither low nor spent.
      - record: target_route_per:herdguard_quota_used:ratio
        expr: |
          target_route_per:herdguard_quota_used_units:max
          / (target_route_per:herdguard_quota_limit_units:max > 0)

      - record: target_route_per:herdguard_quota_spend:ratio
        expr: |
          max by (target, route, per) (herdguard_quota_spend)
          / (max by (target, route, per) (herdguard_quota_max_spend) > 0)

      - alert: HerdguardQuotaPace
        expr: |
          max by (target, route, per) (herdguard_quota_forecast_units)
            > 1.1 * target_route_per:herdguard_quota_limit_units:max
          and target_route_per:herdguard_quota_used:ratio >= 0.1 < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: At this pace {{ $labels.target }} runs out of quota within the {{ $labels.per }}.
          description: Slow the callers down, or raise the quota.

      - alert: HerdguardQuotaLow
        expr: |
          target_route_per:herdguard_quota_used:ratio >= 0.9 < 1
          or target_route_per:herdguard_quota_spend:ratio >= 0.9 < 1
        labels: {severity: warning}
        annotations:
          summary: A tenth or less of this {{ $labels.per }}'s quota of {{ $labels.target }} is left.
          description: Slow the callers down, or raise the quota.

      - alert: HerdguardQuotaSpent
        expr: |
          target_route_per:herdguard_quota_used:ratio >= 1
          or target_route_per:herdguard_quota_spend:ratio >= 1
        labels: {severity: critical}
        annotations:
          summary: This {{ $labels.per }}'s quota of {{ $labels.target }} is spent.
          description: Calls are now refused or billed as overage, as on_limit says.

      - alert: HerdguardUsageDrift
        expr: |
          max by (target, route, per) (herdguard_quota_drift_units) >= 100
            > 0.05 * target_route_per:herdguard_quota_used_units:max
        labels: {severity: warning}
        annotations:
          summary: The provider of {{ $labels.target }} counts more than the guard sent.
          description: Look for calls that bypass the guard, or a leaked key.

  # The target `*` is the limit over all upstreams.
  - name: herdguard-spend
    rules:
      - record: target_route_per:herdguard_spend_limit:max
        expr: max by (target, route, per) (herdguard_spend_limit)

      - record: target_route_per:herdguard_spend_used:ratio
        expr: |
          max by (target, route, per) (herdguard_spend_used)
          / (target_route_per:herdguard_spend_limit:max > 0)

      # A call that would not fit is refused, so the use seldom reaches the limit. The guard's
      # detector sees those refusals, and knows which limit caused them.
      - alert: HerdguardSpendSpent
        expr: |
          max by (target) (target_route_per:herdguard_spend_used:ratio) >= 1
          or max by (target) (herdguard_alerts_firing{rule="spend-spent"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A spend limit of {{ $labels.target }} is refusing calls.
          description: Find what spent it with `herdguard status`. Raise it, or wait for its reset.

      - alert: HerdguardSpendPace
        expr: |
          max by (target, route, per) (herdguard_spend_forecast)
            > 1.1 * target_route_per:herdguard_spend_limit:max
          and target_route_per:herdguard_spend_used:ratio >= 0.1 < 1
          unless on (target) herdguard_alerts_firing{rule="spend-spent"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: At this pace {{ $labels.target }} reaches its spend limit within the {{ $labels.per }}.
          description: Slow the callers down, or raise the limit.

      - alert: HerdguardSpendLow
        expr: target_route_per:herdguard_spend_used:ratio >= 0.9 < 1
        labels: {severity: warning}
        annotations:
          summary: A tenth or less of this {{ $labels.per }}'s spend limit of {{ $labels.target }} is left.
          description: Slow the callers down, or raise the limit.

      # No metric counts the calls at the default price, so the guard's detector is relayed too.
      - alert: HerdguardUnpriced
        expr: |
          sum by (target) (increase(herdguard_unmetered_calls_total[1h])) > 0
          or max by (target) (herdguard_alerts_firing{rule="unpriced"}) > 0
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.target }} are unmetered, or charged the default price.
          description: The guard's /api/alerts names one. Set its price, or refuse such calls.

      # Only the guard can read an agent's history, so this relays its detector.
      - alert: HerdguardAgentLoop
        expr: max by (target) (herdguard_alerts_firing{rule="agent-loop"}) > 0
        labels: {severity: critical}
        annotations:
          summary: An agent that calls {{ $labels.target }} keeps repeating the same steps.
          description: The guard's log and its /api/alerts name the tool. Stop the agent.

  - name: herdguard-health
    rules:
      - alert: HerdguardDown
        expr: up{job="herdguard"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The guard at {{ $labels.instance }} cannot be scraped.
          description: Check that it is running, and that the scrape has its token.

      - alert: HerdguardStoreDown
        expr: herdguard_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The guard at {{ $labels.instance }} cannot reach its store.
          description: Calls under a quota or a spend limit are refused once its lease is spent.

      - alert: HerdguardAlertsUndelivered
        expr: |
          sum by (channel) (increase(herdguard_alert_deliveries_total{result="dropped"}[15m])) > 0
          or max by (channel) (min_over_time(herdguard_alert_pending_messages[10m])) > 0
            and sum by (channel) (increase(herdguard_alert_deliveries_total{result="failed"}[10m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: The guard's own alerts are not reaching {{ $labels.channel }}.
          description: Run `herdguard alerts test` to see why.

      - alert: HerdguardAccessLogDropping
        expr: increase(herdguard_access_log_dropped_lines_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The guard at {{ $labels.instance }} is dropping access log lines.
          description: Its own log gives the cause.
