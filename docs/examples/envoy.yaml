# The control plane feeds the cluster in envoy-cluster.yaml from the EndpointSlices of web-early.
apiVersion: readygate.io/v1alpha1
kind: Balancer
metadata:
  name: envoy
spec:
  allow:
    - {namespaces: [shop], pools: ["{namespace}_*"]}
  envoy:
    # A headless Service for Envoy's pods, so that each of them is asked.
    urls: ["dns+http://envoy-admin.envoy.svc:9901"]
---
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    readygate.io/balancer: envoy
    readygate.io/drain: 15s
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: web-early
  annotations:
    readygate.io/targets-of: web
spec:
  ports:
    - {name: http, port: 80, targetPort: 8080}
