# Keeps the Secret prod/orders-db equal to ns/prod/orders-db on the token.
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata:
  name: orders-db
  namespace: prod
spec:
  path: ns/prod/orders-db
