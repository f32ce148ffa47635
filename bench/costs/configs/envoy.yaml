# A rate limit, retries with a budget and outlier detection, with no access log.
static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: ${PORT}}}
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: calls
                codec_type: HTTP1
                generate_request_id: false
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route:
                            cluster: api
                            timeout: 60s
                            retry_policy: {retry_on: "5xx,reset,connect-failure", num_retries: 2}
                http_filters:
                  - name: rate
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit
                      stat_prefix: rate
                      token_bucket: {max_tokens: 1000000, tokens_per_fill: 1000000, fill_interval: 1s}
                      filter_enabled: {default_value: {numerator: 100}}
                      filter_enforced: {default_value: {numerator: 100}}
                  - name: router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      dynamic_stats: false
  clusters:
    - name: api
      connect_timeout: 5s
      circuit_breakers: {thresholds: [{retry_budget: {budget_percent: {value: 10}}}]}
      outlier_detection: {consecutive_5xx: 5}
      ${TLS}
      load_assignment:
        cluster_name: api
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: ${API_PORT}}}}
