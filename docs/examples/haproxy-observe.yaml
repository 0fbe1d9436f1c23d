# Something else puts the pods into the backend web. readygate only reads their state.
apiVersion: readygate.io/v1alpha1
kind: Balancer
metadata:
  name: managed-edge
spec:
  allow:
    - {namespaces: [shop], pools: [web]}
  haproxy:
    addresses: ["192.0.2.10:9999"]
---
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    readygate.io/balancer: managed-edge
    readygate.io/pool: web
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: 8080}
