# The Services billing and ledger, for addresses outside the cluster. The Secret may come from an HSMSecret.
apiVersion: v1
kind: Secret
metadata:
  name: backends
stringData:
  billing: 192.0.2.10:8080
  ledger: 192.0.2.20:443, 192.0.2.21:443
---
apiVersion: apps.j5t.io/v1
kind: SecretService
metadata:
  name: backends
spec:
  secretName: backends
