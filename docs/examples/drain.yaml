# No gate and no Balancer: the pods keep serving for 15 s after they are told to stop.
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    readygate.io/drain: 15s
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: 8080}
