{{- /* (list ENTRY): the subjects of an entry of teams or readers. */}}
{{- define "hsm.subjects" }}
{{- $entry := first . }}
subjects:
{{- range $entry.groups }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
{{- end }}
{{- range $entry.users }}
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: {{ quote . }}}
{{- end }}
{{- range $entry.serviceAccounts }}
  - {kind: ServiceAccount, namespace: {{ splitList "/" . | first | quote }}, name: {{ splitList "/" . | last | quote }}}
{{- end }}
{{- end }}

{{- /* (list . NAME NAMESPACE KIND ROLE ENTRY) */}}
{{- define "hsm.entryBinding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ index . 1 | quote }}
  namespace: {{ index . 2 | quote }}
  labels:
    {{- include "hsm.labels" (first .) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 3 }}, name: {{ index . 4 | quote }}}
{{- include "hsm.subjects" (list (last .)) }}
{{- end }}

{{- if and (or .Values.teams .Values.readers) (not (and .Values.rbac.create .Values.api.enabled)) }}
{{- fail "teams and readers bind the API's roles; set rbac.create and api.enabled, or leave them out" }}
{{- end }}
{{- /* With watchNamespaces and no API, the chart must install with no right outside those namespaces. */}}
{{- if and .Values.rbac.create (or .Values.api.enabled (not .Values.watchNamespaces)) }}
{{- $name := include "hsm.fullname" . }}
{{- $see := list "get" "list" "watch" }}
{{- $manage := concat $see (list "create" "update" "patch" "delete" "deletecollection") }}
{{- $secrets := dict "apiGroups" (list "hsm.j5t.io") "resources" (list "hsmsecrets" "hsmpushsecrets") }}
{{- $replicas := dict "apiGroups" (list "hsm.j5t.io") "resources" (list "secretreplicas") }}
{{- $services := dict "apiGroups" (list "apps.j5t.io") "resources" (list "secretservices") }}
{{- /* A SecretReplica makes the manager connect to other clusters, and a SecretService writes EndpointSlices. Kubernetes' edit role allows neither. */}}
{{- range $role := list
  (dict "name" "view" "kinds" (list $secrets $replicas $services) "verbs" $see "into" (list "view" "edit" "admin"))
  (dict "name" "edit" "kinds" (list $secrets) "verbs" $manage "into" (list "edit" "admin"))
  (dict "name" "edit-replicas" "kinds" (list $replicas) "verbs" $manage)
  (dict "name" "edit-services" "kinds" (list $services) "verbs" $manage) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ $role.name }}
  labels:
    {{- include "hsm.labels" $ | nindent 4 }}
    {{- if $.Values.rbac.aggregate }}
    {{- range $role.into }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
    {{- end }}
rules:
  {{- range $role.kinds }}
  - {{ set (deepCopy .) "verbs" $role.verbs | toJson }}
  {{- end }}
{{- end }}
{{- $home := .Release.Namespace }}
{{- range $namespace, $team := .Values.teams }}
{{- if eq $namespace $home }}
{{- fail "the writer role in the operator's namespace reaches every shared path, so that is no team's; bind it by hand if you mean it" }}
{{- end }}
{{- include "hsm.entryBinding" (list $ (print $name "-team") $namespace "ClusterRole" (print $name "-writer") $team) }}
{{- include "hsm.entryBinding" (list $ (print $name "-team-" $namespace) $home "Role" (print $name "-connect") $team) }}
{{- end }}
{{- range $id, $reader := .Values.readers }}
{{- $role := print $name "-reader-" $id }}
{{- $parts := splitList "/" $reader.path }}
{{- $namespace := $home }}
{{- if and (gt (len $parts) 2) (eq (first $parts) "ns") }}
{{- $namespace = index $parts 1 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote $role }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "hsm.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [hsm.j5t.io], resources: [hsmvalues], resourceNames: [{{ quote $reader.path }}], verbs: [get]}
{{- include "hsm.entryBinding" (list $ $role $namespace "Role" $role $reader) }}
{{- include "hsm.entryBinding" (list $ (print $name "-connect-" $id) $home "Role" (print $name "-connect") $reader) }}
{{- end }}
{{- end }}
