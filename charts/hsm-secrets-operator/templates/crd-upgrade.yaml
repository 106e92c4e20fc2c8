{{- /*
Helm installs crds/ once and never touches it again, and refuses templated CRDs that it does not own.
So a hook applies them, whoever made them. No release owns them, and no uninstall deletes them.
*/}}
{{- if .Values.crds.install }}
{{- $name := include "hsm.shortName" (list . "crds") }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $account := include "hsm.serviceAccount" . }}
{{- if or .Values.rbac.create .Values.serviceAccount.create }}
{{- $account = $name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hsm.metadata" (list . $name) | nindent 2 }}
  annotations: {{ toJson $hook }}
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  annotations: {{ toJson $hook }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create, patch]
    resourceNames:
      {{- range $path, $_ := .Files.Glob "crds/*.yaml" }}
      {{- $parts := base $path | trimSuffix ".yaml" | splitList "_" }}
      - {{ last $parts }}.{{ first $parts }}
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "hsm.metadata" (list . $name) | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ quote $account }}
      {{- include "hsm.podPlacement" . | nindent 6 }}
      containers:
        - name: apply
          {{- include "hsm.container" . | nindent 10 }}
          args: [crds, --apply]
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
