{{/* The manager's command line, as a YAML list. */}}
{{- define "hsm.arguments" -}}
{{- $v := .Values -}}
- manager
- --log-level={{ ternary "debug" $v.config.logLevel $v.config.verboseLogging }}
- --log-format={{ $v.config.logFormat }}
- --health-probe-bind-address=:{{ $v.health.port }}
- --leader-elect={{ $v.leaderElection.enabled }}
- --enable-api={{ $v.api.enabled }}
- --api-plain-http={{ $v.api.plainHttp }}
- --api-rate-limit={{ int $v.api.requestsPerSecond }}
- --metrics-bind-address={{ ternary ":8080" "0" $v.metrics.enabled }}
{{- with $v.watchNamespaces }}
- --watch-namespaces={{ join "," . }}
{{- end }}
{{ include "hsm.capabilityArguments" . }}
- --agent-image={{ include "hsm.image" (list . $v.agentImage) }}
- --discovery-image={{ include "hsm.image" (list . $v.discoveryImage) }}
- --discovery-interval={{ $v.discovery.syncInterval }}
- {{ print "--sysfs-root=" $v.discovery.sysfsRoot | quote }}
- {{ print "--device-plugin-dir=" $v.discovery.devicePluginDir | quote }}
{{- with $v.agent.absenceTimeout }}
- --device-absence-timeout={{ . }}
{{- end }}
{{- $agent := omit $v.agent "absenceTimeout" }}
{{- $_ := set $agent "imagePullPolicy" ($v.agentImage.pullPolicy | default $v.image.pullPolicy) }}
{{- $_ := set $agent "imagePullSecrets" (concat $v.imagePullSecrets $v.agent.imagePullSecrets | default list) }}
{{- $discovery := omit $v.discovery "syncInterval" "sysfsRoot" "devicePluginDir" }}
{{- $_ := set $discovery "imagePullPolicy" ($v.discoveryImage.pullPolicy | default $v.image.pullPolicy) }}
{{- $_ := set $discovery "imagePullSecrets" $agent.imagePullSecrets }}
{{- $_ := set $discovery "tolerations" (concat $v.agent.tolerations $v.discovery.tolerations | default list) }}
{{- /* The kubelet expands $(NAME) in arguments, and turns $$ back into $. */}}
- {{ print "--agent-pod=" (toJson $agent) | replace "$" "$$" | quote }}
- {{ print "--discovery-pod=" (toJson $discovery) | replace "$" "$$" | quote }}
- --agent-tls-enabled={{ $v.agentTls.enabled }}
- --agent-tls-ca-secret={{ $v.agentTls.caSecretName }}
- --agent-tls-server-secret={{ $v.agentTls.serverSecretName }}
- --agent-tls-client-secret={{ $v.agentTls.clientSecretName }}
- --agent-tls-leaf-validity={{ $v.agentTls.leafValidity }}
- --agent-tls-renew-before={{ $v.agentTls.renewBefore }}
- --agent-tls-cert-manager={{ $v.agentTls.certManager.enabled }}
{{- $names := list "localhost" }}
{{- range list "api" "metrics-service" }}
{{- $host := printf "%s.%s" (include "hsm.shortName" (list $ .)) $.Release.Namespace }}
{{- $names = concat $names (list $host (print $host ".svc") (print $host ".svc.cluster.local")) }}
{{- end }}
- --api-tls-names={{ join "," $names }}
{{- range $v.controllerManager.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* The manager's environment, as a YAML list. Of two entries with one name the last counts: Helm 4 refuses both. */}}
{{- define "hsm.environment" -}}
{{- $all := list (dict "name" "OPERATOR_NAME" "value" (include "hsm.manager" .)) }}
{{- range list (list "POD_NAMESPACE" "metadata.namespace") (list "POD_NAME" "metadata.name") (list "POD_IP" "status.podIP") (list "POD_IPS" "status.podIPs") }}
{{- $all = append $all (dict "name" (first .) "valueFrom" (dict "fieldRef" (dict "fieldPath" (last .)))) }}
{{- end }}
{{- $seen := dict }}
{{- $kept := list }}
{{- range concat $all (.Values.controllerManager.extraEnv | default list) | reverse }}
{{- if not (hasKey $seen .name) }}
{{- $_ := set $seen .name true }}
{{- $kept = prepend $kept . }}
{{- end }}
{{- end }}
{{- toYaml $kept }}
{{- end }}
