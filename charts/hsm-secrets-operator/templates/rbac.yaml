{{- $name := include "hsm.fullname" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hsm.metadata" (list . (include "hsm.serviceAccount" .)) | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hsm.metadata" (list . (print $name "-workloads")) | nindent 2 }}
rules:
  {{- include "hsm.ownRules" . | nindent 2 }}
---
{{ include "hsm.binding" (list . (print $name "-workloads") .Release.Namespace (print $name "-workloads")) }}
{{- if .Values.watchNamespaces }}
{{- range append .Values.watchNamespaces .Release.Namespace | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-manager-role
  namespace: {{ quote . }}
  labels:
    {{- include "hsm.labels" $ | nindent 4 }}
rules:
  {{- include "hsm.tenantRules" $ | nindent 2 }}
---
{{ include "hsm.binding" (list $ (print $name "-manager-rolebinding") . (print $name "-manager-role")) }}
{{- end }}
{{- else }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-manager-role
  labels:
    {{- include "hsm.labels" . | nindent 4 }}
rules:
  {{- include "hsm.tenantRules" . | nindent 2 }}
  {{- include "hsm.clusterRules" . | nindent 2 }}
---
{{ include "hsm.binding" (list . (print $name "-manager-rolebinding") "" (print $name "-manager-role")) }}
{{- end }}
{{- if or .Values.api.enabled .Values.metrics.enabled }}
---
# Lets the manager ask who a caller is and what they may do. No Role can grant that.
{{ include "hsm.binding" (list . (print $name "-auth-delegator") "" "system:auth-delegator") }}
{{- end }}
{{- end }}
