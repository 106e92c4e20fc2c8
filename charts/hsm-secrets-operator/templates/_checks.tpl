{{/* Mistakes that the schema cannot see, and that would otherwise show as a manager that does not start. */}}
{{- define "hsm.checks" -}}
{{- $v := .Values }}
{{- if and (gt (int $v.controllerManager.replicas) 1) (not $v.leaderElection.enabled) }}
{{- fail "controllerManager.replicas above 1 needs leaderElection.enabled" }}
{{- end }}
{{- $port := int $v.health.port }}
{{- if or (and $v.api.enabled (has $port (list 8090 8444))) (and $v.metrics.enabled (eq $port 8080)) }}
{{- fail (printf "health.port %d is taken: the API has 8090 and 8444, and the metrics have 8080" $port) }}
{{- end }}
{{- $validity := include "hsm.seconds" $v.agentTls.leafValidity | float64 }}
{{- $renewal := include "hsm.seconds" $v.agentTls.renewBefore | float64 }}
{{- if or (le $renewal 0.0) (ge $renewal $validity) (gt $validity (include "hsm.seconds" "1825d" | float64)) }}
{{- fail "agentTls.renewBefore must be above zero and below agentTls.leafValidity, which may be up to 1825d" }}
{{- end }}
{{- end }}
