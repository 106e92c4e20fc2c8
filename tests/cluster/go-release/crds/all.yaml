---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: hsmdevices.hsm.j5t.io}
spec:
  group: hsm.j5t.io
  scope: Namespaced
  names: {kind: HSMDevice, plural: hsmdevices, shortNames: [hsmdev]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: hsmpools.hsm.j5t.io}
spec:
  group: hsm.j5t.io
  scope: Namespaced
  names: {kind: HSMPool, plural: hsmpools, shortNames: [hsmpool]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: hsmsecrets.hsm.j5t.io}
spec:
  group: hsm.j5t.io
  scope: Namespaced
  names: {kind: HSMSecret, plural: hsmsecrets, shortNames: [hsmsec]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
