# An age key for SOPS and Flux, generated onto the token. Apply it in flux-system.
apiVersion: hsm.j5t.io/v1alpha1
kind: ClusterGenerator
metadata: {name: age-key}
spec: {kind: AgeKey}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMPushSecret
metadata: {name: sops-age}
spec:
  push:
    generators:
      - {destinationSecretName: age.agekey, generatorRef: {name: age-key}}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: {name: sops-age}
