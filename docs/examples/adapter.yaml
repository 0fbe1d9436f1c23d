# Runs adapter.sh. First: kubectl create configmap -n shop adapter --from-file pools=adapter.sh
apiVersion: apps/v1
kind: Deployment
metadata:
  name: adapter
spec:
  selector:
    matchLabels: {app: adapter}
  template:
    metadata:
      labels: {app: adapter}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 65534, runAsNonRoot: true}
      containers:
        - name: adapter
          image: busybox:1.37
          command: [httpd, -f, -p, "8080", -h, /www]
          env:
            - {name: STATS_URL, value: "http://192.0.2.10:8404/stats;csv"}
          volumeMounts:
            - {name: script, mountPath: /www/cgi-bin}
      volumes:
        - name: script
          configMap: {name: adapter, defaultMode: 365}  # r-x for all
---
apiVersion: v1
kind: Service
metadata:
  name: adapter
spec:
  selector: {app: adapter}
  ports:
    - {port: 8080}
---
apiVersion: readygate.io/v1alpha1
kind: Balancer
metadata:
  name: adapted
spec:
  allow:
    - {namespaces: [shop], pools: ["{namespace}_*"]}
  pollInterval: 500ms
  http:
    urls: ["http://adapter.shop.svc:8080/cgi-bin/pools/{pool}"]
---
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    readygate.io/balancer: adapted
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: 8080}
