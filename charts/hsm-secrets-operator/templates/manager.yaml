{{- include "hsm.checks" . }}
{{- $running := lookup "apps/v1" "Deployment" .Release.Namespace (include "hsm.manager" .) }}
{{- $ranWithoutLease := contains "--leader-elect=false" (toJson $running.spec) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hsm.metadata" (list . (include "hsm.manager" .)) | nindent 2 }}
    control-plane: controller-manager
spec:
  replicas: {{ .Values.controllerManager.replicas }}
  {{- if and .Values.leaderElection.enabled (not $ranWithoutLease) }}
  # The defaults, spelt out: a server-side apply removes only what it set, and Recreate forbids them.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}}
  {{- else }}
  # Unless both use the Lease, nothing else keeps the old and the new manager apart.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "hsm.managerSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "hsm.managerSelector" . | fromYaml) .Values.podLabels | toJson }}
      annotations: {{ merge (dict "kubectl.kubernetes.io/default-container" "manager") .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ include "hsm.serviceAccount" . | quote }}
      {{- include "hsm.podPlacement" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "hsm.managerSelector" . | nindent 14 }}
      containers:
        - name: manager
          {{- include "hsm.container" . | nindent 10 }}
          args:
            {{- include "hsm.arguments" . | nindent 12 }}
          env:
            {{- include "hsm.environment" . | nindent 12 }}
          ports:
            - {name: health, containerPort: {{ .Values.health.port }}}
            {{- if .Values.api.enabled }}
            - {name: api, containerPort: 8090}
            - {name: api-tls, containerPort: 8444}
            {{- end }}
            {{- if .Values.metrics.enabled }}
            - {name: metrics, containerPort: 8080}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.controllerManager.backupVolume }}
            - {name: backups, mountPath: /backups}
            {{- end }}
      volumes:
        # A backup is drafted here, already encrypted.
        - {name: tmp, emptyDir: {}}
        {{- with .Values.controllerManager.backupVolume }}
        - {{ merge (dict "name" "backups") . | toJson }}
        {{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hsm.metadata" (list . (include "hsm.manager" .)) | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "hsm.managerSelector" . | nindent 6 }}
{{- end }}
