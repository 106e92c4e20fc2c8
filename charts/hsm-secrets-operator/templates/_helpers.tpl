{{- define "hsm.name" -}}
{{- default .Chart.Name .Values.nameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "hsm.fullname" -}}
{{- $name := include "hsm.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- default $joined .Values.fullnameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* (list . SUFFIX): a name for a Service or a Job, which must fit in 63 characters. */}}
{{- define "hsm.shortName" -}}
{{- $suffix := last . }}
{{- printf "%s-%s" (include "hsm.fullname" (first .) | trunc (int (sub 62 (len $suffix))) | trimSuffix "-") $suffix }}
{{- end }}

{{/* The manager's Deployment, which is also the name that a parentRef gives. */}}
{{- define "hsm.manager" -}}
{{- include "hsm.fullname" . }}-controller-manager
{{- end }}

{{- define "hsm.serviceAccount" -}}
{{- default (ternary (include "hsm.fullname" .) "default" .Values.serviceAccount.create) .Values.serviceAccount.name }}
{{- end }}

{{- define "hsm.selector" -}}
app.kubernetes.io/name: {{ include "hsm.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "hsm.managerSelector" -}}
{{ include "hsm.selector" . }}
control-plane: controller-manager
{{- end }}

{{- define "hsm.labels" -}}
{{ include "hsm.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* (list . NAME): the name, namespace and labels of an object in the release's namespace. */}}
{{- define "hsm.metadata" -}}
name: {{ last . | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "hsm.labels" (first .) | nindent 2 }}
{{- end }}

{{/* (list . OVERRIDE): an image reference; empty fields of OVERRIDE follow .Values.image. */}}
{{- define "hsm.image" -}}
{{- $root := first . }}
{{- $repository := (last .).repository | default $root.Values.image.repository }}
{{- if not $repository }}
{{- fail (printf "\n\nimage.repository is not set. Build and push an image from the repository's root:\n\n  make image IMAGE=registry.example.com/hsm-secrets-operator:%s\n\nthen add: --set image.repository=registry.example.com/hsm-secrets-operator" $root.Chart.AppVersion) }}
{{- end }}
{{- printf "%s:%s" $repository ((last .).tag | default $root.Values.image.tag | default $root.Chart.AppVersion | toString) }}
{{- end }}

{{/* What the manager's pod shares with the pods of the chart's hooks. */}}
{{- define "hsm.podPlacement" -}}
securityContext: {{ toJson .Values.controllerManager.podSecurityContext }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
{{- with get $.Values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with .Values.controllerManager.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{- define "hsm.container" -}}
image: {{ include "hsm.image" (list . .Values.image) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{ toJson .Values.controllerManager.securityContext }}
resources: {{ toJson .Values.controllerManager.resources }}
{{- end }}
