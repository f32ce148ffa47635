# Cases for alerts.yaml: `promtool test rules alerts.test.yaml`. Each lists all that is firing.
rule_files: [alerts.yaml]
evaluation_interval: 30s
tests:
  - name: the retry storm, in which callers retry in step from minute 20 to minute 45
    interval: 30s
    input_series:
      - series: 'herdguard_calls_total{target="courier", instance="a"}'
        values: 0+750x40 33000+3000x49 180750+750x20
      - series: 'herdguard_calls_total{target="courier", instance="b"}'
        values: 0+750x40 33000+3000x49 180750+750x20
      - series: 'herdguard_repeated_calls_total{target="courier", instance="a"}'
        values: 0+0x40 2250+2250x49 112500+0x20
      - series: 'herdguard_repeated_calls_total{target="courier", instance="b"}'
        values: 0+0x40 2250+2250x49 112500+0x20
      - series: 'herdguard_retries_total{target="courier", instance="a"}'
        values: 0+0x112
      - series: 'herdguard_retries_total{target="courier", instance="b"}'
        values: 0+0x112
      - series: 'herdguard_retries_denied_total{target="courier", instance="a"}'
        values: 0+0x112
      - series: 'herdguard_retries_denied_total{target="courier", instance="b"}'
        values: 0+0x112
      - series: 'herdguard_breaker_state{target="courier", state="closed", instance="a"}'
        values: 1+0x40 0+0x49 1+0x20
      - series: 'herdguard_breaker_state{target="courier", state="closed", instance="b"}'
        values: 1+0x112
      - series: 'herdguard_alerts_firing{target="courier", rule="retry-waves", instance="a"}'
        values: 0+0x40 1+0x49 0+0x20
    promql_expr_test:
      - expr: &firing 'count without (alertstate, severity) (ALERTS{alertstate="firing"})'
        eval_time: 19m
        exp_samples: []
      - expr: *firing
        eval_time: 23m
        exp_samples:
          - {labels: '{alertname="HerdguardRateSpike", target="courier"}', value: 1}
          - {labels: '{alertname="HerdguardRetryStorm", target="courier"}', value: 1}
          - {labels: '{alertname="HerdguardRetryWaves", target="courier"}', value: 1}
          - {labels: '{alertname="HerdguardBreakerOpen", target="courier"}', value: 1}
      - expr: *firing
        eval_time: 44m
        exp_samples:
          - {labels: '{alertname="HerdguardRateSpike", target="courier"}', value: 1}
          - {labels: '{alertname="HerdguardRetryStorm", target="courier"}', value: 1}
          - {labels: '{alertname="HerdguardRetryWaves", target="courier"}', value: 1}
          - {labels: '{alertname="HerdguardBreakerOpen", target="courier"}', value: 1}
      - expr: *firing
        eval_time: 50m
        exp_samples: []

  - name: the runaway loop, at 35 calls a second from minute 20 to minute 40 on a low quota
    interval: 30s
    input_series:
      - series: 'herdguard_calls_total{target="courier", instance="a"}'
        values: 0+60x40 3510+1110x39 46860+60x20
      - series: 'herdguard_refusals_total{target="courier", reason="loop", instance="a"}'
        values: 0+0x40 1040+1040x39 41600+0x20
      - series: 'herdguard_quota_limit_units{target="courier", per="month", instance="a"}'
        values: 100000+0x101
      - series: 'herdguard_quota_used_units{target="courier", per="month", instance="a"}'
        values: 87000+70x101
    promql_expr_test:
      - expr: *firing
        eval_time: 19m
        exp_samples: []
      - expr: *firing
        eval_time: 20m30s
        exp_samples:
          - {labels: '{alertname="HerdguardRunawayLoop", target="courier"}', value: 1}
      - expr: *firing
        eval_time: 39m
        exp_samples:
          - {labels: '{alertname="HerdguardRunawayLoop", target="courier"}', value: 1}
          - {labels: '{alertname="HerdguardRateSpike", target="courier"}', value: 1}
          - {labels: '{alertname="HerdguardQuotaLow", target="courier", per="month"}', value: 1}
      - expr: *firing
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="HerdguardQuotaLow", target="courier", per="month"}', value: 1}

  - name: a loop that succeeds is relayed from the guard's detector
    interval: 30s
    input_series:
      - series: 'herdguard_alerts_firing{target="courier", rule="runaway-loop", instance="a"}'
        values: 0 0 1
    promql_expr_test:
      - expr: *firing
        eval_time: 30s
        exp_samples: []
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="HerdguardRunawayLoop", target="courier"}', value: 1}

  - name: a spike that lasts over an hour becomes the usual rate
    interval: 30s
    input_series:
      - series: 'herdguard_calls_total{target="courier", instance="a"}'
        values: 0+300x40 13500+1500x160
    promql_expr_test:
      - expr: *firing
        eval_time: 75m
        exp_samples:
          - {labels: '{alertname="HerdguardRateSpike", target="courier"}', value: 1}
      - expr: *firing
        eval_time: 90m
        exp_samples: []

  - name: traffic that begins soon after a first start is no spike
    interval: 30s
    input_series:
      - series: 'herdguard_calls_total{target="courier", instance="a"}'
        values: 0+0x4 1500+1500x40
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 13m
        exp_samples: []

  - name: a tenfold rise to under 5 calls a second is no spike
    interval: 30s
    input_series:
      - series: 'herdguard_calls_total{target="courier", instance="a"}'
        values: 0+12x40 600+120x20
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples: []

  - name: a few retries, refusals and timeouts, a brief outage and a restart raise nothing
    interval: 30s
    input_series:
      - series: 'herdguard_calls_total{target="courier", instance="a"}'
        values: 0+1500x30 0+1500x20
      - series: 'herdguard_retries_total{target="courier", instance="a"}'
        values: 0+100x30 0+100x20
      - series: 'herdguard_repeated_calls_total{target="courier", instance="a"}'
        values: 0+0x51
      - series: 'herdguard_retries_denied_total{target="courier", instance="a"}'
        values: 0+0x51
      - series: 'herdguard_refusals_total{target="courier", reason="loop", instance="a"}'
        values: 0+2x30 0+2x20
      - series: 'outbound_http_requests_total{target="courier", result="success", instance="a"}'
        values: 0+1500x30 0+1500x20
      - series: 'outbound_http_requests_total{target="courier", result="timeout", instance="a"}'
        values: 0+10x30 0+10x20
      - series: 'herdguard_unsent_attempts_total{target="courier", fault="timeout", instance="a"}'
        values: 0+0x51
      - series: 'herdguard_breaker_state{target="courier", state="closed", instance="a"}'
        values: 1+0x30 0 0 1+0x18
      - series: 'herdguard_store_up{instance="a"}'
        values: 1+0x30 0 0 1+0x18
      - series: 'up{job="herdguard", instance="a"}'
        values: 1+0x30 0 1+0x19
    promql_expr_test:
      - expr: *firing
        eval_time: 15m30s
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples: []

  - name: timeouts count with a connection or without
    interval: 30s
    input_series:
      - series: 'outbound_http_requests_total{target="courier", result="success", instance="a"}'
        values: 0+30x4 120+0x6
      - series: 'outbound_http_requests_total{target="courier", result="timeout", instance="a"}'
        values: 0+0x4 2+2x6
      - series: 'herdguard_unsent_attempts_total{target="courier", fault="timeout", instance="a"}'
        values: 0+0x4 2+2x6
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="HerdguardTimeouts", target="courier"}', value: 1}

  - name: the first answer that says out of credit is enough
    interval: 30s
    input_series:
      - series: 'outbound_http_requests_total{target="courier", result="out-of-credit", instance="a"}'
        values: 0 0 1+0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 30s
        exp_samples: []
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="HerdguardOutOfCredit", target="courier"}', value: 1}
      - expr: *firing
        eval_time: 10m
        exp_samples: []

  - name: a quota that three instances report is counted once
    interval: 30s
    input_series:
      - series: 'herdguard_quota_used_units{target="courier", per="month", instance="a"}'
        values: 400+0x20
      - series: 'herdguard_quota_used_units{target="courier", per="month", instance="b"}'
        values: 400+0x20
      - series: 'herdguard_quota_used_units{target="courier", per="month", instance="c"}'
        values: 400+0x20
      - series: 'herdguard_quota_forecast_units{target="courier", per="month", instance="a"}'
        values: 800+0x20
      - series: 'herdguard_quota_forecast_units{target="courier", per="month", instance="b"}'
        values: 800+0x20
      - series: 'herdguard_quota_forecast_units{target="courier", per="month", instance="c"}'
        values: 800+0x20
      - series: 'herdguard_quota_drift_units{target="courier", per="month", instance="a"}'
        values: 60+0x20
      - series: 'herdguard_quota_drift_units{target="courier", per="month", instance="b"}'
        values: 60+0x20
      - series: 'herdguard_quota_drift_units{target="courier", per="month", instance="c"}'
        values: 60+0x20
      - series: 'herdguard_quota_limit_units{target="courier", per="month", instance="a"}'
        values: 1000+0x20
      - series: 'herdguard_quota_limit_units{target="courier", per="month", instance="b"}'
        values: 1000+0x20
      - series: 'herdguard_quota_limit_units{target="courier", per="month", instance="c"}'
        values: 1000+0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []

  - name: a quota is too fast, then low, then spent
    interval: 30s
    input_series:
      - series: 'herdguard_quota_limit_units{target="courier", per="month", instance="a"}'
        values: 1000+0x16
      - series: 'herdguard_quota_forecast_units{target="courier", per="month", instance="a"}'
        values: 2000+0x16
      - series: 'herdguard_quota_used_units{target="courier", per="month", instance="a"}'
        values: 500+0x13 900 900 1000
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="HerdguardQuotaPace", target="courier", per="month"}', value: 1}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="HerdguardQuotaPace", target="courier", per="month"}', value: 1}
          - {labels: '{alertname="HerdguardQuotaLow", target="courier", per="month"}', value: 1}
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="HerdguardQuotaSpent", target="courier", per="month"}', value: 1}

  - name: a limit of zero is never spent
    interval: 30s
    input_series:
      - series: 'herdguard_quota_limit_units{target="courier", per="month", instance="a"}'
        values: 0+0x20
      - series: 'herdguard_quota_forecast_units{target="courier", per="month", instance="a"}'
        values: 900+0x20
      - series: 'herdguard_quota_used_units{target="courier", per="month", instance="a"}'
        values: 500+0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []

  - name: drift fires once it is a twentieth of the use
    interval: 30s
    input_series:
      - series: 'herdguard_quota_used_units{target="courier", per="month", instance="a"}'
        values: 10000+0x2
      - series: 'herdguard_quota_drift_units{target="courier", per="month", instance="a"}'
        values: 400 400 600
    promql_expr_test:
      - expr: *firing
        eval_time: 30s
        exp_samples: []
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="HerdguardUsageDrift", target="courier", per="month"}', value: 1}

  - name: the limit over all upstreams, counted once, warns and then refuses short of its end
    interval: 30s
    input_series:
      - series: 'herdguard_spend_limit{target="*", per="day", currency="USD", instance="a"}'
        values: 50+0x24
      - series: 'herdguard_spend_limit{target="*", per="day", currency="USD", instance="b"}'
        values: 50+0x24
      - series: 'herdguard_spend_used{target="*", per="day", currency="USD", instance="a"}'
        values: 30+0x13 46+0x3 49.9+0x6
      - series: 'herdguard_spend_used{target="*", per="day", currency="USD", instance="b"}'
        values: 30+0x13 46+0x3 49.9+0x6
      - series: 'herdguard_spend_forecast{target="*", per="day", currency="USD", instance="a"}'
        values: 80+0x24
      - series: 'herdguard_spend_forecast{target="*", per="day", currency="USD", instance="b"}'
        values: 80+0x24
      - series: 'herdguard_alerts_firing{target="*", rule="spend-spent", instance="a"}'
        values: 0+0x17 1+0x6
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="HerdguardSpendPace", target="*", per="day"}', value: 1}
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="HerdguardSpendPace", target="*", per="day"}', value: 1}
          - {labels: '{alertname="HerdguardSpendLow", target="*", per="day"}', value: 1}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="HerdguardSpendLow", target="*", per="day"}', value: 1}
          - {labels: '{alertname="HerdguardSpendSpent", target="*"}', value: 1}

  - name: the cap on one run is spent once it is passed
    interval: 30s
    input_series:
      - series: 'herdguard_spend_limit{target="this run", per="run", currency="USD", instance="a"}'
        values: 5+0x16
      - series: 'herdguard_spend_used{target="this run", per="run", currency="USD", instance="a"}'
        values: 2+0x13 5.1+0x2
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: []
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="HerdguardSpendSpent", target="this run"}', value: 1}

  - name: an unmetered call, a model with no price and a stuck agent
    interval: 30s
    input_series:
      - series: 'herdguard_unmetered_calls_total{target="openai", instance="a"}'
        values: 0 0 1+0x130
      - series: 'herdguard_alerts_firing{target="gemini", rule="unpriced", instance="a"}'
        values: 0 0 1 0
      - series: 'herdguard_alerts_firing{target="gemini", rule="agent-loop", instance="a"}'
        values: 0 0 1 0
    promql_expr_test:
      - expr: *firing
        eval_time: 30s
        exp_samples: []
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="HerdguardUnpriced", target="openai"}', value: 1}
          - {labels: '{alertname="HerdguardUnpriced", target="gemini"}', value: 1}
          - {labels: '{alertname="HerdguardAgentLoop", target="gemini"}', value: 1}
      - expr: *firing
        eval_time: 65m
        exp_samples: []

  - name: the guard's own troubles
    interval: 30s
    input_series:
      - series: 'up{job="herdguard", instance="b"}'
        values: 1 0+0x6
      - series: 'herdguard_store_up{instance="a"}'
        values: 1 0+0x6
      - series: 'herdguard_access_log_dropped_lines_total{instance="a"}'
        values: 0 0 1+0x5
      - series: 'herdguard_alert_deliveries_total{channel="slack", result="dropped", instance="a"}'
        values: 0 0 1+0x5
      - series: 'herdguard_alert_deliveries_total{channel="email", result="failed", instance="a"}'
        values: 0+1x7
      - series: 'herdguard_alert_pending_messages{channel="email", instance="a"}'
        values: 1+0x7
    promql_expr_test:
      - expr: *firing
        eval_time: 30s
        exp_samples: []
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="HerdguardDown", job="herdguard", instance="b"}', value: 1}
          - {labels: '{alertname="HerdguardStoreDown", instance="a"}', value: 1}
          - {labels: '{alertname="HerdguardAccessLogDropping", instance="a"}', value: 1}
          - {labels: '{alertname="HerdguardAlertsUndelivered", channel="slack"}', value: 1}
          - {labels: '{alertname="HerdguardAlertsUndelivered", channel="email"}', value: 1}

  - name: one lane's breaker is open, while the others are served
    interval: 30s
    input_series:
      - series: 'herdguard_breaker_state{target="openai", state="closed", instance="a"}'
        values: 1+0x7
      - series: 'herdguard_open_breakers{target="openai", instance="a"}'
        values: 0 1+0x6
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="HerdguardBreakerOpen", target="openai"}', value: 1}

  - name: from minute 5 a key is revoked, one customer's is, a rate refuses a sixth, and an API slows
    interval: 30s
    input_series:
      - series: 'outbound_http_requests_total{target="revoked", result="client-error"}'
        values: 0+300x21
      - series: 'outbound_http_requests_total{target="revoked", result="failure"}'
        values: 0+0x21
      - series: 'herdguard_auth_failures_total{target="revoked"}'
        values: 0+0x10 300+300x10
      - series: 'herdguard_unsent_attempts_total{target="revoked", fault="connect"}'
        values: 0+0x21
      - series: 'herdguard_retries_total{target="revoked"}'
        values: 0+0x21
      - series: 'outbound_http_requests_total{target="customer", result="client-error"}'
        values: 0+300x21
      - series: 'outbound_http_requests_total{target="customer", result="failure"}'
        values: 0+0x21
      - series: 'herdguard_auth_failures_total{target="customer"}'
        values: 0+0x10 15+15x10
      - series: 'herdguard_unsent_attempts_total{target="customer", fault="connect"}'
        values: 0+0x21
      - series: 'herdguard_retries_total{target="customer"}'
        values: 0+0x21
      - series: 'herdguard_calls_total{target="limited"}'
        values: 0+300x21
      - series: 'herdguard_refusals_total{target="limited", reason="rate"}'
        values: 0+10x10 150+50x10
      - series: 'herdguard_alerts_firing{target="search", rule="slow"}'
        values: 0+0x10 1+0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="HerdguardErrors", target="revoked"}', value: 1}
          - {labels: '{alertname="HerdguardRefusals", target="limited"}', value: 1}
          - {labels: '{alertname="HerdguardSlow", target="search"}', value: 1}

  - name: every call is paid for, up to a cap
    interval: 30s
    input_series:
      - series: 'herdguard_quota_limit_units{target="sms", per="day"}'
        values: 0+0x20
      - series: 'herdguard_quota_used_units{target="sms", per="day"}'
        values: 0+5x20
      - series: 'herdguard_quota_spend{target="sms", per="day"}'
        values: 0+5x20
      - series: 'herdguard_quota_max_spend{target="sms", per="day"}'
        values: 100+0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: []
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="HerdguardQuotaLow", target="sms", per="day"}', value: 1}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="HerdguardQuotaSpent", target="sms", per="day"}', value: 1}
