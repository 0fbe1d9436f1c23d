{{- $ports := include "readygate.ports" . | fromYaml }}
apiVersion: v1
kind: Service
metadata:
  name: readygate
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "readygate.labels" (list .Values.commonLabels) | nindent 4 }}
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
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "readygate.labels" (list .Values.commonLabels) | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      {{- /* Two replicas cannot share a node's ports, and there may be no node to spare. */}}
      maxUnavailable: {{ if .Values.hostNetwork }}1{{ else }}0{{ end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: readygate
  template:
    metadata:
      labels: {{- include "readygate.labels" (list .Values.commonLabels .Values.podLabels) | nindent 8 }}
      annotations: {{- merge (dict "readygate.io/hook-image" (.Values.hookImage | default (include "readygate.image" .))) (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: readygate
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        {{- with .Values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- /* Last, because the first that matches a taint decides. */}}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{- toYaml . | nindent 8 }}
      {{- else }}
      # A preference, so that a cluster of one node still runs both.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: readygate
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext: {{- ternary (omit . "runAsUser" "runAsGroup" "fsGroup") . ($.Values.omitUserIds | default false) | toYaml | nindent 8 }}
      {{- end }}
      containers:
        - name: readygate
          image: {{ include "readygate.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --namespace=$(POD_NAMESPACE)
            - --hook-addr=:{{ $ports.hook }}
            - --hook-image=$(HOOK_IMAGE)
            {{- /* A drain of 0 is one, and an upgrade with --reuse-values has no such key. */}}
            {{- if not (has (toString .Values.defaultDrain) (list "" "<nil>")) }}
            - --default-drain={{ .Values.defaultDrain }}
            {{- end }}
            {{- if eq (toString .Values.hookVolume) "image" }}
            - --hook-volume=image
            {{- end }}
            {{- if ne (int $ports.webhook) 8443 }}
            - --webhook-addr=:{{ $ports.webhook }}
            {{- end }}
            {{- if ne (int $ports.admin) 8080 }}
            - --admin-addr=:{{ $ports.admin }}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - --tls-dir=/tls
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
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
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: webhook
              containerPort: {{ $ports.webhook }}
            - name: admin
              containerPort: {{ $ports.admin }}
            - name: hook
              containerPort: {{ $ports.hook }}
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
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
      {{- with .Values.tls.secretName }}
          volumeMounts:
            - name: tls
              mountPath: /tls
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: {{ . | quote }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: readygate
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "readygate.labels" (list .Values.commonLabels) | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: readygate
