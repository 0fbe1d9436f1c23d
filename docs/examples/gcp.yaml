# GKE attaches the pods to a standalone group, and readygate gates and drains them.
apiVersion: readygate.io/v1alpha1
kind: Balancer
metadata:
  name: gcp
spec:
  allow:
    # GKE starts the names that it chooses with k8s1-.
    - namespaces: [shop]
      pools: ["k8s1-*", "{namespace}-*"]
  gcp:
    project: example-project
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    readygate.io/inject: enabled
---
# With no readygate.io/pool, the pools are the groups that GKE reports for the Service.
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
  annotations:
    cloud.google.com/neg: '{"exposed_ports": {"80": {"name": "shop-web"}}}'
    readygate.io/balancer: gcp
    readygate.io/drain: 60s
spec:
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 8080
