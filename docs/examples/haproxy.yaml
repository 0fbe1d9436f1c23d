# readygate puts the pods into the backend shop_web of haproxy.cfg, and takes them out again.
apiVersion: readygate.io/v1alpha1
kind: Balancer
metadata:
  name: edge
spec:
  mode: Register
  allow:
    - {namespaces: [shop], pools: ["{namespace}_*"]}
  haproxy:
    addresses: ["192.0.2.10:9999"]
    serverOptions: check inter 1s rise 2 fall 3
---
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    readygate.io/balancer: edge
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: 8080}
