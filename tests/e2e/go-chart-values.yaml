# Every value that the Go operator's chart knows.
image: {repository: example.com/hsm, tag: "", pullPolicy: IfNotPresent}
discoveryImage: {repository: example.com/discovery, tag: v2, pullPolicy: Always}
agentImage: {repository: example.com/agent, tag: "", pullPolicy: IfNotPresent}
nameOverride: ""
fullnameOverride: ""
imagePullSecrets: [{name: pull}]
controllerManager:
  replicas: 2
  resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {cpu: 500m, memory: 128Mi}}
  securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  podSecurityContext: {runAsNonRoot: true}
serviceAccount: {create: true, annotations: {a: b}, name: ""}
rbac: {create: true}
podAnnotations: {a: b}
podLabels: {a: b}
nodeSelector: {a: b}
affinity: {}
tolerations: [{operator: Exists}]
api: {enabled: true, port: 8090, metrics: {enabled: true, port: 8443}}
metrics: {enabled: true, serviceMonitor: {enabled: false, namespace: "", labels: {}}}
health: {port: 8081}
leaderElection: {enabled: true}
agentTls:
  enabled: true
  caSecretName: hsm-mtls-ca
  serverSecretName: hsm-agent-server-tls
  clientSecretName: hsm-manager-client-tls
  leafValidity: 2160h
  renewBefore: 720h
  certManager: {enabled: false, issuerRef: {name: "", kind: ClusterIssuer}}
webhook: {enabled: false, port: 9443, secret: {name: webhook-server-certs}, certManager: {enabled: false}}
hsmdevice:
  enabled: true
  devices:
    - name: pico
      namespace: default
      deviceType: PicoHSM
      maxDevices: 2
      discovery: {usb: {vendorId: "20a0", productId: "4230"}}
      pkcs11: {libraryPath: /usr/lib/opensc-pkcs11.so, slotId: 0, pinSecret: {name: hsm-pin, key: pin}}
      nodeSelector: {hsm.j5t.io/enabled: "true"}
      mirroring: {policy: None}
      # And two of ours.
      serials: ["0012"]
      access: [{namespaces: [prod], paths: ["shared/**"]}]
hsmsecret:
  enabled: true
  secrets:
    - {name: orders-db, namespace: default, secretName: orders, secretType: Opaque, syncInterval: 300, autoSync: false}
config: {verboseLogging: true, defaultSyncInterval: 300, defaultSecretType: Opaque}
discovery: {syncInterval: 30s}
crds: {install: true, keep: true}
hsm: null
