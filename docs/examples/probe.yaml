# A pod becomes Ready once readygate has fetched /health from it three times in a row.
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    readygate.io/balancer: probe
    readygate.io/probe-path: /health
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: 8080}
