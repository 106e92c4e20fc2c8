# One of everything, as release 1.0.0 takes it. The upgrade test applies it to the namespace prod.
apiVersion: v1
kind: Secret
metadata: {name: source, annotations: {hsm.j5t.io/replicate-to: shop}}
stringData: {key: pushed-first}
---
apiVersion: v1
kind: Secret
metadata: {name: adopted, labels: {team: shop}}
stringData: {password: before-adoption}
---
apiVersion: v1
kind: Secret
metadata: {name: merged}
stringData: {theirs: stays}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: {name: adopted}
spec: {path: ns/prod/orders-db, creationPolicy: Adopt}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: {name: merged}
spec: {path: ns/prod/orders-db, creationPolicy: Merge}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: {name: shaped}
spec:
  path: ns/prod/orders-db
  creationPolicy: Orphan
  sources: [{path: ns/prod/pushed, keys: [{key: key, as: extra}]}]
  template:
    includeAllSecrets: true
    labels: {team: shop}
    data: {url: "postgres://orders:{{ password | urlencode }}@db"}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: {name: frozen}
spec: {path: ns/prod/backends, immutable: true}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMPushSecret
metadata: {name: pushed}
spec:
  push: {secret: {secretName: source}}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: ClusterGenerator
metadata: {name: strong}
spec: {kind: Password, rotateEvery: 90d}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMPushSecret
metadata: {name: generated}
spec:
  push:
    generators: [{destinationSecretName: password, generatorRef: {kind: Password, name: strong}}]
---
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata: {name: generated}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: ClusterHSMSecret
metadata: {name: fanned-out}
spec:
  namespaces: [prod]
  hsmSecretSpec: {path: ns/prod/backends}
---
apiVersion: apps.j5t.io/v1
kind: SecretService
metadata: {name: backends}
spec: {secretName: fanned-out}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: restarted-before, annotations: {hsm.j5t.io/auto-reload: "true"}}
spec:
  selector: {matchLabels: {app: restarted-before}}
  template:
    metadata: {labels: {app: restarted-before}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: app
          image: localhost/busybox:test
          envFrom: [{secretRef: {name: orders-db}}, {secretRef: {name: shaped}}, {secretRef: {name: merged}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: never-restarted, annotations: {hsm.j5t.io/auto-reload: "true"}}
spec:
  selector: {matchLabels: {app: never-restarted}}
  template:
    metadata: {labels: {app: never-restarted}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - {name: app, image: localhost/busybox:test, envFrom: [{secretRef: {name: frozen}}, {secretRef: {name: fanned-out}}]}
