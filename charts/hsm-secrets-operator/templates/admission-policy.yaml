{{- /* The kubelet gives a token to any pod that asks for its resource, and three wrong PINs lock it. */}}
{{- if .Values.admissionPolicy.enabled }}
{{- $owner := sha256sum .Release.Namespace | trunc 8 }}
{{- $name := printf "%s-tokens-%s" (include "hsm.fullname" .) $owner }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "hsm.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  validations:
    - expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).all(container,
          !has(container.resources) || !has(dyn(container.resources).limits) ||
          dyn(container.resources).limits.all(name, !(name.startsWith('hsm.j5t.io/') && name.endsWith('.{{ $owner }}'))))
      message: only agents in the namespace {{ .Release.Namespace }} may use this token
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "hsm.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
