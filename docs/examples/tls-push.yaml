# Keeps a copy of the Secret web-tls on the token, at ns/<namespace>/web-tls. The copy outlives the namespace.
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMPushSecret
metadata:
  name: web-tls
spec:
  push:
    secret: {secretName: web-tls}
