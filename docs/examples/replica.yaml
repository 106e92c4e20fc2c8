# On the managed cluster, beside a Secret hub that holds the kubeconfig of that account.
apiVersion: hsm.j5t.io/v1alpha1
kind: SecretReplica
metadata:
  name: policy-encryption-key
spec:
  source:
    namespace: cluster-a
    name: policy-encryption-key
    kubeconfigSecretRef: {name: hub, key: kubeconfig}
