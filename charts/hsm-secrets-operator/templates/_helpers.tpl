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
{{- $tag := include "hsm.tag" (last .).tag | default (include "hsm.tag" $root.Values.image.tag) }}
{{- printf "%s:%s" $repository ($tag | default $root.Chart.AppVersion) }}
{{- end }}

{{/* A tag as text. Helm reads a number in a values file as a float, which prints as 2.0261229e+07. */}}
{{- define "hsm.tag" -}}
{{- if kindIs "string" . }}
{{- . }}
{{- else if not (kindIs "invalid" .) }}
{{- if gt (float64 .) 9e15 }}
{{- fail (printf "the image tag %v was read as a number, and has lost digits: put it in quotes" .) }}
{{- end }}
{{- int64 . }}
{{- end }}
{{- end }}

{{/* A duration in seconds. */}}
{{- define "hsm.seconds" -}}
{{- $units := dict "ms" 0.001 "s" 1 "m" 60 "h" 3600 "d" 86400 "w" 604800 }}
{{- $total := 0.0 }}
{{- range regexFindAll "[0-9.]+[a-z]+" . -1 }}
{{- $total = addf $total (mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[a-z]+" .))) }}
{{- end }}
{{- toJson $total }}
{{- end }}

{{/* A duration for a program in Go, which knows neither days nor weeks. */}}
{{- define "hsm.goDuration" -}}
{{- ternary (print (include "hsm.seconds" .) "s") . (regexMatch "[dw]" .) }}
{{- end }}

{{/* What the manager's pod shares with the pods of the chart's hooks. */}}
{{- define "hsm.podPlacement" -}}
securityContext: {{ toJson .Values.controllerManager.podSecurityContext }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ uniq . | toJson }}
{{- end }}
{{- range $field := list "nodeSelector" "affinity" "tolerations" }}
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
