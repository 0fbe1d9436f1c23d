# A model server on three pods. Only the first takes traffic, and only while all three are up.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: model
spec:
  replicas: 3
  podManagementPolicy: Parallel # OrderedReady would wait for ever for the first pod
  serviceName: model-peers
  selector:
    matchLabels: {app: model}
  template:
    metadata:
      labels:
        app: model
        readygate.io/group: model
      annotations:
        readygate.io/group-size: "3"
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: server
          image: busybox:1
          command: [sh, -c, "hostname >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"]
---
# The members must find each other before any of them is Ready.
apiVersion: v1
kind: Service
metadata:
  name: model-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: model}
---
apiVersion: v1
kind: Service
metadata:
  name: model
spec:
  selector:
    statefulset.kubernetes.io/pod-name: model-0
  ports:
    - {port: 80, targetPort: 8080}
