apiVersion: v1
kind: Service
metadata:
  name: readygate
  namespace: readygate
  labels:
    app.kubernetes.io/name: readygate
spec:
  selector:
    app.kubernetes.io/name: readygate
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
    - name: admin
      port: 8080
      targetPort: admin
    - name: hook
      port: 8081
      targetPort: hook
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: readygate
  namespace: readygate
  labels:
    app.kubernetes.io/name: readygate
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: readygate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: readygate
      annotations:
        # Here, so that kustomize's `images` reaches it.
        readygate.io/hook-image: readygate:0.1.0
    spec:
      serviceAccountName: readygate
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      # Not the usual 300 s: a lost node may have every replica.
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      # A preference, so that a cluster of one node still runs both.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: readygate
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: readygate
          image: readygate:0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --namespace=$(POD_NAMESPACE)
            - --hook-addr=:8081
            - --hook-image=$(HOOK_IMAGE)
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  # Left to its default, this would conflict in a server-side apply by a second manager.
                  apiVersion: v1
                  fieldPath: metadata.namespace
            - name: HOOK_IMAGE
              valueFrom:
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.annotations['readygate.io/hook-image']
          ports:
            - name: webhook
              containerPort: 8443
            - name: admin
              containerPort: 8080
            - name: hook
              containerPort: 8081
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: readygate
  namespace: readygate
  labels:
    app.kubernetes.io/name: readygate
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: readygate
