# With these values the chart is the kustomize base. docs/helm.md explains them.
image:
  repository: readygate
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 512Mi
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
extraArgs: []
extraEnv: []

serviceAccount:
  annotations: {}

webhook:
  annotations: {}
tls:
  secretName: ""

crds:
  install: true

monitoring:
  serviceMonitor: false
  prometheusRule: false
  labels: {}
