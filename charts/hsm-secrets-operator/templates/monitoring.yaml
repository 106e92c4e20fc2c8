{{- if .Values.metrics.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "hsm.fullname" . | quote }}
  namespace: {{ .Values.metrics.prometheusRule.namespace | default .Release.Namespace | quote }}
  labels: {{ merge (include "hsm.labels" . | fromYaml) .Values.metrics.prometheusRule.labels | toJson }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "hsm.fullname" . }}-dashboard
  namespace: {{ .Values.metrics.dashboard.namespace | default .Release.Namespace | quote }}
  labels: {{ merge (include "hsm.labels" . | fromYaml) .Values.metrics.dashboard.labels | toJson }}
data:
  hsm-secrets-operator.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
