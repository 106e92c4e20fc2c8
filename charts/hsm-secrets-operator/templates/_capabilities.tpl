{{/* Restarts, fan-out, replicas and Services: each switch sets a flag and drops its rules. */}}
{{- define "hsm.capabilityArguments" -}}
{{- $v := .Values -}}
- --enable-reload={{ $v.reload.enabled }}
- --reload-reloader-annotation={{ $v.reload.reloaderAnnotation }}
- --reload-debounce={{ $v.reload.debounce }}
- --reload-max-rollouts={{ int $v.reload.maxRollouts }}
- --reload-rollout-timeout={{ $v.reload.rolloutTimeout }}
- --enable-fan-out={{ $v.fanOut.enabled }}
- --enable-replicas={{ $v.replication.enabled }}
{{- with $v.replication.allowedHubServers }}
- {{ print "--allowed-hub-servers=" (join "," .) | quote }}
{{- end }}
- --enable-secret-services={{ $v.secretServices.enabled }}
{{- with $v.secretServices.allowedRanges }}
- {{ print "--allowed-service-ranges=" (join "," .) | quote }}
{{- end }}
{{- end }}

{{- define "hsm.capabilityTenantRules" }}
{{- if .Values.reload.enabled }}
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets]
  verbs: [list, watch, patch]
# Read only for workloads with hsm.j5t.io/auto-reload: all.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch]
{{- end }}
{{- if .Values.replication.enabled }}
- apiGroups: [hsm.j5t.io]
  resources: [secretreplicas]
  verbs: [list, watch]
- apiGroups: [hsm.j5t.io]
  resources: [secretreplicas/status]
  verbs: [patch]
- apiGroups: [hsm.j5t.io]
  resources: [secretreplicas/finalizers]
  verbs: [update]
{{- end }}
{{- if .Values.secretServices.enabled }}
- apiGroups: [apps.j5t.io]
  resources: [secretservices]
  verbs: [list, watch]
- apiGroups: [apps.j5t.io]
  resources: [secretservices/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch, create, update, delete]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [get, list, watch, create, update, delete]
{{- end }}
{{- end }}

{{- define "hsm.capabilityClusterRules" }}
{{- if .Values.fanOut.enabled }}
- apiGroups: [hsm.j5t.io]
  resources: [clusterhsmsecrets]
  verbs: [list, watch]
- apiGroups: [hsm.j5t.io]
  resources: [clusterhsmsecrets/status]
  verbs: [patch]
- apiGroups: [hsm.j5t.io]
  resources: [hsmsecrets]
  verbs: [create, update, delete]
{{- end }}
{{- end }}
