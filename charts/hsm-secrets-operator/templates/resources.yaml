{{- /*
Kept on uninstall: deleting an HSMSecret would delete its Secret.
Not waited for: a token may be in a safe, and a new one can be initialised only once the release runs.
*/}}
{{- define "hsm.resource" }}
{{- $annotations := merge (dict "helm.sh/resource-policy" "keep") (.item.annotations | default dict) (dict "hsm.j5t.io/wait" "false") }}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: {{ .kind }}
metadata:
  name: {{ quote .item.name }}
  namespace: {{ .item.namespace | default .root.Release.Namespace | quote }}
  labels: {{ merge (include "hsm.labels" .root | fromYaml) (.item.labels | default dict) | toJson }}
  annotations: {{ toJson $annotations }}
spec:
  {{- merge (omit .item "name" "namespace" "labels" "annotations") .defaults | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.hsmdevice.enabled }}
{{- range .Values.hsmdevice.devices }}
{{- include "hsm.resource" (dict "root" $ "kind" "HSMDevice" "item" . "defaults" dict) }}
{{- end }}
{{- end }}
{{- if .Values.hsmsecret.enabled }}
{{- $parent := dict "parentRef" (dict "name" (include "hsm.manager" .) "namespace" .Release.Namespace) }}
{{- range .Values.hsmsecret.secrets }}
{{- include "hsm.resource" (dict "root" $ "kind" "HSMSecret" "item" . "defaults" $parent) }}
{{- end }}
{{- end }}
