{{- $tls := .Values.agentTls }}
{{- if and $tls.enabled $tls.certManager.enabled }}
{{- $_ := required "agentTls.certManager.issuerRef.name must name an issuer" $tls.certManager.issuerRef.name }}
{{- range list (list $tls.serverSecretName "hsm-agent" "server auth") (list $tls.clientSecretName "hsm-manager" "client auth") }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "hsm.metadata" (list $ (first .)) | nindent 2 }}
spec:
  secretName: {{ first . | quote }}
  secretTemplate:
    annotations: {hsm.j5t.io/mtls-managed-by: cert-manager}
  commonName: {{ index . 1 }}
  dnsNames: [{{ index . 1 }}]
  usages: [digital signature, {{ last . }}]
  duration: {{ include "hsm.goDuration" $tls.leafValidity }}
  renewBefore: {{ include "hsm.goDuration" $tls.renewBefore }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ toJson $tls.certManager.issuerRef }}
{{- end }}
{{- end }}
