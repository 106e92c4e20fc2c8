# On the hub, in the namespace cluster-a: an account that may read one Secret and nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: replicator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: replicator
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [policy-encryption-key]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: replicator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: replicator}
subjects:
  - {kind: ServiceAccount, name: replicator}
