{{- if .Values.networkPolicy.enabled }}
{{- $manager := dict "podSelector" (dict "matchLabels" (include "hsm.managerSelector" . | fromYaml)) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hsm.metadata" (list . (include "hsm.manager" .)) | nindent 2 }}
spec:
  podSelector: {{ toJson $manager.podSelector }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: health}]
    # A standby forwards API requests to the leader.
    - from: [{{ toJson $manager }}]
    - from: {{ toJson .Values.networkPolicy.from }}
---
# Egress stays open: an agent may need a network HSM.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hsm.metadata" (list . (print (include "hsm.fullname" .) "-agents")) | nindent 2 }}
spec:
  podSelector:
    matchExpressions:
      - {key: hsm.j5t.io/device, operator: Exists}
      - {key: app.kubernetes.io/component, operator: In, values: [hsm-agent, discovery]}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: health}]
    - from: [{{ toJson $manager }}]
      ports: [{port: grpc}]
{{- end }}
