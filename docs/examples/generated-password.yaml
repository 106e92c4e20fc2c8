# A database password that is generated on the token, and reaches the application as a connection URL.
apiVersion: hsm.j5t.io/v1alpha1
kind: ClusterGenerator
metadata:
  name: strong
spec:
  kind: Password
  generator:
    passwordSpec: {length: 32}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMPushSecret
metadata:
  name: orders-db            # stored at ns/<namespace>/orders-db
spec:
  push:
    generators:
      - destinationSecretName: password
        generatorRef: {kind: Password, name: strong}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata:
  name: orders-db            # read from the same path
spec:
  template:
    includeAllSecrets: true
    data:
      url: "postgres://orders:{{ password | urlencode }}@db:5432/orders"
