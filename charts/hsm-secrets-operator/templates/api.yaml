{{- if .Values.api.enabled }}
{{- $fullname := include "hsm.fullname" . }}
{{- $account := print $fullname "-kubectl" }}
{{- $hasAccount := and .Values.rbac.create .Values.api.pluginAccount }}
{{- $service := include "hsm.shortName" (list . "api") }}
apiVersion: v1
kind: Service
metadata:
  {{- include "hsm.metadata" (list . $service) | nindent 2 }}
    # kubectl-hsm finds the operator by this.
    hsm.j5t.io/api: "true"
  {{- if $hasAccount }}
  annotations:
    hsm.j5t.io/plugin-service-account: {{ quote $account }}
  {{- end }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "hsm.managerSelector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.api.port }}, targetPort: {{ ternary "api" "api-tls" .Values.api.plainHttp }}}
    {{- if ne (int .Values.api.port) 443 }}
    - {name: https, port: 443, targetPort: api-tls}
    {{- end }}
{{- if .Values.rbac.create }}
{{- /* hsmvalues and hsmadmin exist only in RBAC. No role here aggregates into view, edit or admin. */}}
{{- $read := dict "apiGroups" (list "hsm.j5t.io") "resources" (list "hsmvalues") "verbs" (list "get" "list") }}
{{- $write := set (deepCopy $read) "verbs" (list "get" "list" "update" "delete") }}
{{- $admin := dict "apiGroups" (list "hsm.j5t.io") "resources" (list "hsmadmin") "verbs" (list "get" "update") }}
{{- range $role, $rules := dict "reader" (list $read) "writer" (list $write) "admin" (list $write $admin) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $fullname }}-{{ $role }}
  labels:
    {{- include "hsm.labels" $ | nindent 4 }}
rules: {{ toJson $rules }}
{{- end }}
{{- $voucher := printf "hsm.j5t.io:api:%s:%s" .Release.Namespace $service }}
---
# kubectl-hsm connects only to a Service that a ClusterRole is named after, since no tenant can make one.
# All that it grants is reading itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $voucher }}
  labels:
    {{- include "hsm.labels" . | nindent 4 }}
rules:
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ quote $voucher }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $voucher }}
  labels:
    {{- include "hsm.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $voucher }}}
subjects:
  {{- range .Values.api.pluginGroups | default (list "system:authenticated") }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
---
# What kubectl-hsm needs to reach the API. It grants nothing within the API.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hsm.metadata" (list . (print $fullname "-connect")) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [services, pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
{{- end }}
{{- if $hasAccount }}
---
# kubectl-hsm acts as this account where a kubeconfig has no bearer token. It has no right outside the API.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hsm.metadata" (list . $account) | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $account }}
  labels:
    {{- include "hsm.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $fullname }}-admin}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- end }}
