{{/* What the manager may do in every namespace that it serves. */}}
{{- define "hsm.tenantRules" -}}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, update, patch, delete]
# Read only for an immutable Secret, to tell whether a kubelet still holds the one before it.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
# An HSMDevice in another namespace only gets a status that says why it is not served.
- apiGroups: [hsm.j5t.io]
  resources: [hsmdevices]
  verbs: [list, watch]
# Patched only for finalizers.
- apiGroups: [hsm.j5t.io]
  resources: [hsmsecrets, hsmpushsecrets]
  verbs: [list, watch, patch]
- apiGroups: [hsm.j5t.io]
  resources: [hsmdevices/status, hsmsecrets/status, hsmpushsecrets/status]
  verbs: [patch]
# Needed to name an owner with blockOwnerDeletion.
- apiGroups: [hsm.j5t.io]
  resources: [hsmsecrets/finalizers]
  verbs: [update]
{{- include "hsm.capabilityTenantRules" . }}
{{- end }}

{{/* What it may do with cluster-wide resources; nothing of this under watchNamespaces. */}}
{{- define "hsm.clusterRules" -}}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
- apiGroups: [hsm.j5t.io]
  resources: [clustergenerators]
  verbs: [list, watch]
- apiGroups: [hsm.j5t.io]
  resources: [clustergenerators/status]
  verbs: [patch]
{{- include "hsm.capabilityClusterRules" . }}
{{- end }}

{{/* What it may do in its own namespace. */}}
{{- define "hsm.ownRules" -}}
# Changing an object's owner takes the right to delete it.
- apiGroups: [hsm.j5t.io]
  resources: [hsmpools]
  verbs: [list, watch, create, update, delete]
- apiGroups: [hsm.j5t.io]
  resources: [hsmpools/status]
  verbs: [patch]
- apiGroups: [apps]
  resources: [daemonsets, deployments]
  verbs: [list, watch, create, update, delete]
# It lifts an agent's scheduling gate, and deletes pods that a kubelet rejected.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, patch, delete]
# It binds an agent's pod when the scheduler lacks only the news that the node has the token.
- apiGroups: [""]
  resources: [pods/binding]
  verbs: [create]
{{- if .Values.leaderElection.enabled }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [64b68d60.j5t.io]
  verbs: [get, update]
{{- end }}
{{- end }}

{{/* (list . NAME NAMESPACE ROLE): binds the manager to a role; without a namespace, to a ClusterRole everywhere. */}}
{{- define "hsm.binding" -}}
{{- $root := first . }}
{{- $namespace := index . 2 }}
{{- $scope := ternary "Cluster" "" (empty $namespace) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $scope }}RoleBinding
metadata:
  name: {{ index . 1 }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "hsm.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $scope }}Role, name: {{ last . | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "hsm.serviceAccount" $root | quote }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}
