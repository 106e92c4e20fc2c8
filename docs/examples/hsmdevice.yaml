# SoftHSM tokens: each directory that the pattern matches is one, and its name is its serial.
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMDevice
metadata:
  name: lab
  namespace: hsm-secrets-operator-system
spec:
  deviceType: SoftHSM
  discovery:
    devicePath:
      path: /var/lib/hsm-tokens/*
  pkcs11:
    libraryPath: /usr/lib/softhsm/libsofthsm2.so
    pinSecret:
      name: hsm-pin
      key: pin
  # Only these tokens get the PIN and the secrets. They mirror one another.
  serials: [token-a, token-b]
  # Each namespace has its own ns/<namespace>/. Anything else needs a rule.
  access:
    - namespaces: [prod]
      paths: ["shared/**"]
