# An image pull Secret, built from the keys username and password at ns/<namespace>/registry.
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMSecret
metadata:
  name: registry
spec:
  secretType: kubernetes.io/dockerconfigjson
  template:
    data:
      .dockerconfigjson: "{{ dockerconfigjson('registry.example.com', username, password) }}"
