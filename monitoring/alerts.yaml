# Prometheus rules for one cluster. docs/troubleshooting.md says what to do about each.
#
# Without honor_labels, a scrape's own namespace and service push a metric's aside. label_replace puts them back.
groups:
  - name: readygate
    rules:
      - alert: ReadygateDown
        expr: absent(readygate_leader)
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: No replica of readygate is scraped. New pods may be created without their gate and drain.
      - alert: ReadygateNoLeader
        expr: sum(readygate_leader) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica holds the Lease. No gate opens, and no pool follows its pods.
      - alert: ReadygateWatchStale
        expr: count by (resource) (readygate_watch_stale == 1)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The watch of {{ $labels.resource }} keeps failing on {{ $value }} replica(s), which cannot lead and may answer reviews from old data.
      - alert: ReadygatePoolDark
        expr: |
          group by (namespace, service, balancer, pool) (
            label_replace(
              label_replace(readygate_pool_targets, "namespace", "$1", "exported_namespace", "(.+)"),
              "service", "$1", "exported_service", "(.+)"
            )
          )
          and on (balancer, pool) readygate_pools_in_trouble{trouble="no_healthy_target"} > 0
          or on (balancer, pool) max by (balancer, pool) (readygate_pools_in_trouble{trouble="no_healthy_target"}) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Pool {{ $labels.pool }} of Balancer {{ $labels.balancer }} has no healthy target. Run readygate status -A.
      - alert: ReadygatePoolUnknown
        expr: |
          group by (namespace, service, balancer, pool) (
            label_replace(
              label_replace(readygate_pool_targets, "namespace", "$1", "exported_namespace", "(.+)"),
              "service", "$1", "exported_service", "(.+)"
            )
          )
          and on (balancer, pool) readygate_pools_in_trouble{trouble="unknown"} > 0
          or on (balancer, pool) max by (balancer, pool) (readygate_pools_in_trouble{trouble="unknown"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A Service names the pool {{ $labels.pool }}, which Balancer {{ $labels.balancer }} does not have.
      - alert: ReadygatePodWaiting
        expr: |
          max by (namespace, service) (
            label_replace(
              label_replace(readygate_service_oldest_wait_seconds, "namespace", "$1", "exported_namespace", "(.+)"),
              "service", "$1", "exported_service", "(.+)"
            )
          ) > 600
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The gate of {{ $labels.namespace }}/{{ $labels.service }} has held a pod with ready containers for over 10 minutes. Run readygate status.
      - alert: ReadygatePodsMissedGate
        expr: |
          max by (namespace, service) (
            label_replace(
              label_replace(readygate_pods_missed_gate, "namespace", "$1", "exported_namespace", "(.+)"),
              "service", "$1", "exported_service", "(.+)"
            )
          ) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Service {{ $labels.namespace }}/{{ $labels.service }} has {{ $value }} pod(s) without its gate.
      # In these three a series may appear with its first value, which increase() does not count.
      - alert: ReadygateGateTimedOut
        expr: |
          sum by (namespace, service) (
            label_replace(
              label_replace(
                increase(readygate_service_warnings_total{reason="TimedOut"}[15m]) > 0
                or readygate_service_warnings_total{reason="TimedOut"} > 0
                  unless last_over_time(readygate_service_warnings_total{reason="TimedOut"}[1h] offset 15m),
                "namespace", "$1", "exported_namespace", "(.+)"
              ),
              "service", "$1", "exported_service", "(.+)"
            )
          )
        labels:
          severity: warning
        annotations:
          summary: A pod of {{ $labels.namespace }}/{{ $labels.service }} became Ready by its timeout, although its balancer had not called it healthy.
      - alert: ReadygateGateReleased
        expr: |
          sum by (namespace, service) (
            label_replace(
              label_replace(
                increase(readygate_service_warnings_total{reason="Released"}[15m]) > 0
                or readygate_service_warnings_total{reason="Released"} > 0
                  unless last_over_time(readygate_service_warnings_total{reason="Released"}[1h] offset 15m),
                "namespace", "$1", "exported_namespace", "(.+)"
              ),
              "service", "$1", "exported_service", "(.+)"
            )
          )
        labels:
          severity: warning
        annotations:
          summary: The gate of {{ $labels.namespace }}/{{ $labels.service }} was released with a warning, so a pod became Ready without its balancer's word.
      - alert: ReadygateDrainTooShort
        expr: |
          sum by (namespace, service) (
            label_replace(
              label_replace(
                increase(readygate_service_warnings_total{reason="DrainTooShort"}[15m]) > 0
                or readygate_service_warnings_total{reason="DrainTooShort"} > 0
                  unless last_over_time(readygate_service_warnings_total{reason="DrainTooShort"}[1h] offset 15m),
                "namespace", "$1", "exported_namespace", "(.+)"
              ),
              "service", "$1", "exported_service", "(.+)"
            )
          )
        labels:
          severity: warning
        annotations:
          summary: A pod of {{ $labels.namespace }}/{{ $labels.service }} was stopped while it still had requests. The Service's Event DrainTooShort says why.
      - alert: ReadygateBalancerFailing
        expr: sum by (kind) (rate(readygate_balancer_call_duration_seconds_count{outcome=~"error|throttled", kind!="probe"}[3m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Calls to a Balancer of the kind {{ $labels.kind }} keep failing. Run kubectl describe balancers.
      - alert: ReadygateReviewsFailing
        expr: sum by (outcome) (rate(readygate_admission_duration_seconds_count{outcome!~"patched|unchanged"}[3m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Reviews keep ending as {{ $labels.outcome }}, so their objects are admitted unchanged, or with inject=required may be refused.
      - alert: ReadygateWritesFailing
        expr: sum(rate(readygate_status_writes_total{outcome="error"}[3m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Writes to pods' conditions keep failing, so gates stay closed.
      - alert: ReadygateCertificateExpiring
        expr: min(readygate_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The webhook's certificate expires within 14 days. After that, new pods miss their gate and drain.
