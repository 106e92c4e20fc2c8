# `make plugin` fills in the capitals, for the machine that it runs on.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: hsm
spec:
  version: vVERSION
  shortDescription: Manage secrets on PKCS#11 hardware tokens
  description: |
    Stores, reads, imports and backs up the secrets of hsm-secrets-operator,
    administers its tokens, and finds what keeps a Secret from syncing.
  caveats: |
    It needs hsm-secrets-operator in the cluster. Start with: kubectl hsm doctor
  platforms:
    - selector:
        matchLabels: {os: SYSTEM, arch: ARCHITECTURE}
      uri: LOCATION
      sha256: CHECKSUM
      bin: BINARY
