# What the users of the disaster suite keep in Git: every feature, around one workload.
apiVersion: hsm.j5t.io/v1alpha1
kind: ClusterGenerator
metadata: {name: strong}
spec: {kind: Password}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMPushSecret
metadata:
  name: orders-db
  namespace: shop
  annotations: {hsm.j5t.io/rotate: "1", hsm.j5t.io/force-sync: "long ago"}
spec:
  push:
    generators: [{destinationSecretName: password, generatorRef: {name: strong}}]
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata:
  name: orders-db
  namespace: shop
  annotations: {hsm.j5t.io/force-sync: "long ago"}
spec:
  template:
    includeAllSecrets: true
    data: {url: "postgres://orders:{{ password | urlencode }}@db/orders"}
---
# Its source is made by a chart, with a random value at each install.
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMPushSecret
metadata:
  name: signing
  namespace: shop
  annotations: {hsm.j5t.io/force-sync: "long ago"}
spec:
  push:
    secret: {secretName: signing-source}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: {name: signing, namespace: shop}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: {name: adopted, namespace: shop}
spec: {creationPolicy: Adopt}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: ClusterHSMSecret
metadata: {name: company-ca}
spec:
  namespaceSelector:
    matchLabels: {trusts-ca: "true"}
  hsmSecretSpec: {path: shared/ca}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
  namespace: shop
  annotations: {hsm.j5t.io/auto-reload: "true"}
spec:
  replicas: 0
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      containers:
        - name: app
          image: app
          envFrom:
            - secretRef: {name: orders-db}
            - secretRef: {name: signing}
            - secretRef: {name: adopted}
            - secretRef: {name: company-ca}
