# Brings web-tls back from the token, in a namespace of the same name.
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata:
  name: web-tls
spec:
  secretType: kubernetes.io/tls
