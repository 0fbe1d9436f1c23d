# With these values the chart is the kustomize base. docs/install.md explains them.
image:
  repository: readygate
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
hookImage: ""
hookVolume: copy
defaultDrain: ""
commonLabels: {}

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
topologySpreadConstraints: []
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
omitUserIds: false
extraArgs: []
extraEnv: []

hostNetwork: false
ports:
  webhook: 8443
  admin: 8080
  hook: 8081
networkPolicy:
  enabled: false
  webhookFrom: []
  adminFrom: []
  hookFrom: []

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
