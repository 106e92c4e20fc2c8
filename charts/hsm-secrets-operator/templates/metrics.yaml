{{- if .Values.metrics.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "hsm.metadata" (list . (include "hsm.shortName" (list . "metrics-service"))) | nindent 2 }}
    app.kubernetes.io/component: metrics
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "hsm.managerSelector" . | nindent 4 }}
  ports:
    - {name: https, port: 8443, targetPort: metrics}
{{- if .Values.rbac.create }}
---
# Bind this to the account that scrapes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "hsm.fullname" . }}-metrics-reader
  labels:
    {{- include "hsm.labels" . | nindent 4 }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
{{- end }}
{{- if .Values.metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "hsm.fullname" . | quote }}
  namespace: {{ .Values.metrics.serviceMonitor.namespace | default .Release.Namespace | quote }}
  labels: {{ merge (include "hsm.labels" . | fromYaml) .Values.metrics.serviceMonitor.labels | toJson }}
spec:
  namespaceSelector: {matchNames: [{{ quote .Release.Namespace }}]}
  selector:
    matchLabels:
      {{- include "hsm.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: https
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig: {insecureSkipVerify: true}
{{- end }}
{{- end }}
