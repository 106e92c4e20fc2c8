apiVersion: v2
name: hsm-secrets-operator
description: Keeps secrets on PKCS#11 hardware tokens, and Kubernetes Secrets in step with them
type: application
version: 1.0.0
appVersion: v1.0.0
# Pod scheduling gates and validating admission policies are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [hsm, pkcs11, secrets]
