# Run by `make lint`, with promtool.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: every replica is gone
    interval: 1m
    input_series:
      - series: readygate_leader{pod="a"}
        values: 1x5 stale
    alert_rule_test:
      - {alertname: ReadygateDown, eval_time: 7m, exp_alerts: []}
      - alertname: ReadygateDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of readygate is scraped. New pods may be created without their gate and drain.

  - name: a handover is no alert, a lasting gap is
    interval: 1m
    input_series:
      - series: readygate_leader{pod="a"}
        values: 1 1 0x10
      - series: readygate_leader{pod="b"}
        values: 0 0 0 1 1 1 0x6
    alert_rule_test:
      - {alertname: ReadygateNoLeader, eval_time: 2m, exp_alerts: []}
      - {alertname: ReadygateNoLeader, eval_time: 5m, exp_alerts: []}
      - alertname: ReadygateNoLeader
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica holds the Lease. No gate opens, and no pool follows its pods.

  - name: one watch fails for a moment, and another for good
    interval: 1m
    input_series:
      - series: readygate_watch_stale{pod="a", resource="nodes"}
        values: _ 1 1 stale
      - series: readygate_watch_stale{pod="a", resource="pods"}
        values: _ 1x9
      - series: readygate_watch_stale{pod="b", resource="pods"}
        values: _ 1x9
    alert_rule_test:
      - {alertname: ReadygateWatchStale, eval_time: 2m, exp_alerts: []}
      - alertname: ReadygateWatchStale
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, resource: pods}
            exp_annotations:
              summary: The watch of pods keeps failing on 2 replica(s), which cannot lead and may answer reviews from old data.

  - name: a pool is dark across a change of leader, a new one only briefly, and a third is unknown
    interval: 1m
    input_series:
      - series: readygate_pools_in_trouble{pod="a", balancer="edge", pool="web", trouble="no_healthy_target"}
        values: 1 1 stale
      - series: readygate_pools_in_trouble{pod="b", balancer="edge", pool="web", trouble="no_healthy_target"}
        values: _ _ 1x8
      - series: readygate_pools_in_trouble{pod="b", balancer="edge", pool="new", trouble="no_healthy_target"}
        values: _ _ 1 1 stale
      - series: readygate_pools_in_trouble{pod="b", balancer="edge", pool="wbe", trouble="unknown"}
        values: 1x10
      - series: readygate_pool_targets{namespace="readygate", exported_namespace="shop", service="www", balancer="edge", pool="web", state="healthy"}
        values: 0x10
      - series: readygate_pool_targets{namespace="shop", service="api", balancer="edge", pool="api", state="healthy"}
        values: 2x10
    alert_rule_test:
      - {alertname: ReadygatePoolDark, eval_time: 1m, exp_alerts: []}
      - alertname: ReadygatePoolDark
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, balancer: edge, pool: web, namespace: shop, service: www}
            exp_annotations:
              summary: Pool web of Balancer edge has no healthy target. Run readygate status -A.
      - {alertname: ReadygatePoolUnknown, eval_time: 4m, exp_alerts: []}
      - alertname: ReadygatePoolUnknown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, balancer: edge, pool: wbe}
            exp_annotations:
              summary: A Service names the pool wbe, which Balancer edge does not have.

  - name: a pod waits
    interval: 1m
    input_series:
      - series: readygate_service_oldest_wait_seconds{namespace="shop", service="web"}
        values: 0+60x20
      - series: readygate_service_oldest_wait_seconds{namespace="shop", service="api"}
        values: 0x20
    alert_rule_test:
      - {alertname: ReadygatePodWaiting, eval_time: 10m, exp_alerts: []}
      - alertname: ReadygatePodWaiting
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, service: web}
            exp_annotations:
              summary: The gate of shop/web has held a pod with ready containers for over 10 minutes. Run readygate status.

  - name: pods missed their gate, with honor_labels and without
    interval: 1m
    input_series:
      - series: readygate_pods_missed_gate{namespace="shop", service="web"}
        values: 2x40
      - series: readygate_pods_missed_gate{namespace="readygate", service="readygate", exported_namespace="bank", exported_service="api"}
        values: 1x40
    alert_rule_test:
      - {alertname: ReadygatePodsMissedGate, eval_time: 20m, exp_alerts: []}
      - alertname: ReadygatePodsMissedGate
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, service: web}
            exp_annotations:
              summary: Service shop/web has 2 pod(s) without its gate.
          - exp_labels: {severity: warning, namespace: bank, service: api}
            exp_annotations:
              summary: Service bank/api has 1 pod(s) without its gate.

  - name: TimedOut names its Service, for a new series and for one that rises, and a zero or another reason is no alert
    interval: 1m
    input_series:
      - series: readygate_service_warnings_total{namespace="shop", service="web", reason="TimedOut"}
        values: _x5 1x55
      - series: readygate_service_warnings_total{namespace="readygate", exported_namespace="bank", exported_service="api", reason="TimedOut"}
        values: 0x39 1x20
      - series: readygate_service_warnings_total{namespace="shop", service="other", reason="Released"}
        values: 0+1x60
    alert_rule_test:
      - {alertname: ReadygateGateTimedOut, eval_time: 3m, exp_alerts: []}
      - alertname: ReadygateGateTimedOut
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, service: web}
            exp_annotations:
              summary: A pod of shop/web became Ready by its timeout, although its balancer had not called it healthy.
      - {alertname: ReadygateGateTimedOut, eval_time: 30m, exp_alerts: []}
      - alertname: ReadygateGateTimedOut
        eval_time: 42m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: bank, service: api}
            exp_annotations:
              summary: A pod of bank/api became Ready by its timeout, although its balancer had not called it healthy.

  - name: Released names its Service, for a new series and for one that rises, and a zero or another reason is no alert
    interval: 1m
    input_series:
      - series: readygate_service_warnings_total{namespace="shop", service="web", reason="Released"}
        values: _x5 1x55
      - series: readygate_service_warnings_total{namespace="readygate", exported_namespace="bank", exported_service="api", reason="Released"}
        values: 0x39 1x20
      - series: readygate_service_warnings_total{namespace="shop", service="other", reason="TimedOut"}
        values: 0+1x60
    alert_rule_test:
      - {alertname: ReadygateGateReleased, eval_time: 3m, exp_alerts: []}
      - alertname: ReadygateGateReleased
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, service: web}
            exp_annotations:
              summary: The gate of shop/web was released with a warning, so a pod became Ready without its balancer's word.
      - {alertname: ReadygateGateReleased, eval_time: 30m, exp_alerts: []}
      - alertname: ReadygateGateReleased
        eval_time: 42m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: bank, service: api}
            exp_annotations:
              summary: The gate of bank/api was released with a warning, so a pod became Ready without its balancer's word.

  - name: DrainTooShort names its Service, for a new series and for one that rises, and a zero or another reason is no alert
    interval: 1m
    input_series:
      - series: readygate_service_warnings_total{namespace="shop", service="web", reason="DrainTooShort"}
        values: _x5 1x55
      - series: readygate_service_warnings_total{namespace="readygate", exported_namespace="bank", exported_service="api", reason="DrainTooShort"}
        values: 0x39 1x20
      - series: readygate_service_warnings_total{namespace="shop", service="other", reason="TimedOut"}
        values: 0+1x60
    alert_rule_test:
      - {alertname: ReadygateDrainTooShort, eval_time: 3m, exp_alerts: []}
      - alertname: ReadygateDrainTooShort
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, service: web}
            exp_annotations:
              summary: A pod of shop/web was stopped while it still had requests. The Service's Event DrainTooShort says why.
      - {alertname: ReadygateDrainTooShort, eval_time: 30m, exp_alerts: []}
      - alertname: ReadygateDrainTooShort
        eval_time: 42m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: bank, service: api}
            exp_annotations:
              summary: A pod of bank/api was stopped while it still had requests. The Service's Event DrainTooShort says why.

  - name: a balancer keeps failing, and another recovers
    interval: 1m
    input_series:
      - series: readygate_balancer_call_duration_seconds_count{kind="haproxy", outcome="error"}
        values: 0+12x20
      - series: readygate_balancer_call_duration_seconds_count{kind="aws", outcome="throttled"}
        values: 0 1 2 2x20
      - series: readygate_balancer_call_duration_seconds_count{kind="aws", outcome="ok"}
        values: 0+60x20
    alert_rule_test:
      - {alertname: ReadygateBalancerFailing, eval_time: 5m, exp_alerts: []}
      - alertname: ReadygateBalancerFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, kind: haproxy}
            exp_annotations:
              summary: Calls to a Balancer of the kind haproxy keep failing. Run kubectl describe balancers.

  - name: reviews fail
    interval: 1m
    input_series:
      - series: readygate_admission_duration_seconds_count{route="pods", outcome="not_synced"}
        values: 0+1x20
      - series: readygate_admission_duration_seconds_count{route="pods", outcome="patched"}
        values: 0+1x20
    alert_rule_test:
      - {alertname: ReadygateReviewsFailing, eval_time: 3m, exp_alerts: []}
      - alertname: ReadygateReviewsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, outcome: not_synced}
            exp_annotations:
              summary: Reviews keep ending as not_synced, so their objects are admitted unchanged, or with inject=required may be refused.

  - name: conflicts are no alert, errors are
    interval: 1m
    input_series:
      - series: readygate_status_writes_total{outcome="conflict"}
        values: 0+5x30
      - series: readygate_status_writes_total{outcome="error"}
        values: 0x10 1+1x20
    alert_rule_test:
      - {alertname: ReadygateWritesFailing, eval_time: 10m, exp_alerts: []}
      - alertname: ReadygateWritesFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Writes to pods' conditions keep failing, so gates stay closed.

  - name: the certificate has 14 days and an hour left
    interval: 1m
    input_series:
      - series: readygate_certificate_expiry_timestamp_seconds{certificate="serving"}
        values: 1213200x180
    alert_rule_test:
      - {alertname: ReadygateCertificateExpiring, eval_time: 90m, exp_alerts: []}
      - alertname: ReadygateCertificateExpiring
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The webhook's certificate expires within 14 days. After that, new pods miss their gate and drain.
