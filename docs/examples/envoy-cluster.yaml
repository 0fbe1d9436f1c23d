# Envoy's own configuration of the cluster, for envoy.yaml. It is not a Kubernetes object.
name: shop_web
type: EDS
eds_cluster_config:
  eds_config: {ads: {}}
health_checks:
  - http_health_check: {path: /health}
    timeout: 5s
    interval: 1s
    # Until a cluster has had traffic, Envoy checks it only once a minute.
    no_traffic_interval: 1s
    healthy_threshold: 2
    unhealthy_threshold: 3
# Otherwise a terminating pod keeps its traffic until it fails its checks.
ignore_health_on_host_removal: true
common_lb_config:
  # Otherwise Envoy sends traffic to every pod, checked or not, once half of them are unhealthy.
  healthy_panic_threshold: {value: 0}
  # Otherwise /clusters calls a pod healthy up to a second before it gets traffic.
  update_merge_window: 0s
