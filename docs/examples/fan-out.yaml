# The Secret company-ca in every namespace labelled trusts-ca=true. The HSMDevice needs a rule such as:
#   access: [{namespaceSelector: {matchLabels: {trusts-ca: "true"}}, paths: [shared/ca]}]
apiVersion: hsm.j5t.io/v1alpha1
kind: ClusterHSMSecret
metadata:
  name: company-ca
spec:
  namespaceSelector:
    matchLabels: {trusts-ca: "true"}
  hsmSecretSpec:
    path: shared/ca
