# For kube-apiserver's --encryption-provider-config. The first provider writes, and each one reads.
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers:
      - kms:
          apiVersion: v2
          # It is stored with each Secret, so never change it.
          name: hsm
          endpoint: unix:///run/hsm-kms/kms.sock
          timeout: 3s
      - identity: {}
