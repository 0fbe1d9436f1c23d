apiVersion: v2
name: readygate
description: Readiness gates and drain delays that follow the load balancer, so rollouts lose no request
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [readiness, load-balancer, rollout, webhook]
