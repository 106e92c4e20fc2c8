# For /etc/kubernetes/manifests/ on each control-plane node. Have the image on the node: no pull Secret can be read yet.
apiVersion: v1
kind: Pod
metadata:
  name: hsm-kms
  namespace: kube-system
spec:
  priorityClassName: system-node-critical
  hostNetwork: true
  containers:
    - name: kms
      image: registry.example.com/hsm-secrets-operator:v1.0.0
      args:
        - kms
        - serve
        - --keyring=/var/lib/hsm-kms/keyring.json
        - --socket=/run/hsm-kms/kms.sock
        - --tpm=device:/dev/tpmrm0
        - --pin-file=/var/lib/hsm-kms/pin
      readinessProbe:
        exec: {command: [/hsm-operator, kms, status, --socket=/run/hsm-kms/kms.sock]}
        timeoutSeconds: 5
      resources:
        requests: {cpu: 10m, memory: 32Mi}
      # No device plugin runs before the API server, and only this gives a pod a device without one.
      securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
      volumeMounts:
        - {name: keyring, mountPath: /var/lib/hsm-kms}
        - {name: socket, mountPath: /run/hsm-kms}
        - {name: tpm, mountPath: /dev/tpmrm0}
  volumes:
    - {name: keyring, hostPath: {path: /var/lib/hsm-kms, type: Directory}}
    - {name: socket, hostPath: {path: /run/hsm-kms, type: DirectoryOrCreate}}
    - {name: tpm, hostPath: {path: /dev/tpmrm0, type: CharDevice}}
