# The image of the manager, and by default of agents and discovery. There is no default:
# build one with `make image IMAGE=registry.example.com/hsm-secrets-operator:v1.0.0`.
image:
  repository: ""
  # Empty means the chart's appVersion. Quote a tag such as "1.0" or "0123", which YAML reads as another number.
  tag: ""
  pullPolicy: IfNotPresent
# Each empty field follows `image`.
agentImage: {repository: "", tag: "", pullPolicy: ""}
discoveryImage: {repository: "", tag: "", pullPolicy: ""}
# For every pod. Keep this credential out of the tokens: nothing could start to fetch it.
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""

# Serve only these namespaces and the release's own, with Roles in place of a ClusterRole.
watchNamespaces: []

controllerManager:
  # One leads; the others stand by.
  replicas: 1
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 384Mi}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  podSecurityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  priorityClassName: ""
  extraArgs: []
  extraEnv: []
  # A volume for `spec.backup.url: file:///backups`, such as {persistentVolumeClaim: {claimName: hsm-backups}}. User
  # 65532 must be able to write to it, on every replica.
  backupVolume: {}
# These five apply to the manager's pods.
podAnnotations: {}
podLabels: {}
nodeSelector: {}
affinity: {}
tolerations: []

agent:
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  # Added to those of the HSMDevice.
  tolerations: []
  imagePullSecrets: []
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  # For a vendor's module and its configuration.
  extraVolumes: []
  extraVolumeMounts: []
  extraEnv: []
  # When to remove an agent that no device accounts for. Empty means twice the grace period.
  absenceTimeout: ""

discovery:
  # The time between scans. A USB event prompts one at once.
  syncInterval: 5s
  # Paths on the nodes.
  sysfsRoot: /sys
  devicePluginDir: /var/lib/kubelet/device-plugins
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 64Mi}
  # Added to those of the HSMDevice and of `agent`.
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}

# Mutual TLS from the manager to agents and discovery. Without it, PINs and secrets cross the network in clear.
agentTls:
  enabled: true
  caSecretName: hsm-mtls-ca
  serverSecretName: hsm-agent-server-tls
  clientSecretName: hsm-manager-client-tls
  leafValidity: 2160h
  renewBefore: 720h
  # Have cert-manager issue both certificates. The issuer must fill in ca.crt.
  certManager:
    enabled: false
    issuerRef: {name: "", kind: ClusterIssuer}

api:
  enabled: true
  # The Service's port. It speaks TLS, as does port 443, with the CA in Secret hsm-api-tls.
  port: 8090
  # Serves that port as plain HTTP instead, as the Go operator did: tokens and values then cross the network bare.
  plainHttp: false
  # For each caller; 0 means no limit.
  requestsPerSecond: 200
  # Creates the ServiceAccount that kubectl-hsm uses where a kubeconfig has no bearer token, with the admin role.
  pluginAccount: true
  # Who may read the ClusterRole by which kubectl-hsm tells the API's Service from a look-alike. Every user of the
  # plugin must be in one of these groups. Name others where a policy forbids binding this one.
  pluginGroups: ["system:authenticated"]

# Who stores and reads the values of which namespace, with kubectl-hsm. The namespace must exist.
#   shop: {groups: [shop-devs], users: [], serviceAccounts: [shop/deployer]}
teams: {}
# Who reads one path and nothing else, such as a CI job.
#   release: {path: ns/shop/registry, serviceAccounts: [ci/release]}
readers: {}

metrics:
  enabled: true
  serviceMonitor:
    enabled: false
    namespace: ""
    labels: {}
  # Alert rules, for the Prometheus operator.
  prometheusRule:
    enabled: false
    namespace: ""
    labels: {}
  # A ConfigMap that Grafana's sidecar picks up by its labels.
  dashboard:
    enabled: false
    namespace: ""
    labels: {grafana_dashboard: "1"}

health:
  port: 8081

leaderElection:
  enabled: true

config:
  # error, warn, info, debug or trace; for the manager, agents and discovery.
  logLevel: info
  # text or json.
  logFormat: text
  # The same as logLevel: debug.
  verboseLogging: false

# Each of the next four, when not enabled, also loses its RBAC rules.

# Restarts workloads annotated hsm.j5t.io/auto-reload: "true" when a Secret of ours that they use changes.
reload:
  enabled: true
  # Honour reloader.stakater.com/auto too. Leave it off while Reloader runs, or both restart.
  reloaderAnnotation: false
  # How long a workload's Secrets must stay unchanged first.
  debounce: 3s
  # The most restarts in progress at once, and how long a stuck one holds up the others.
  maxRollouts: 5
  rolloutTimeout: 10m

# ClusterHSMSecret. It is not served under watchNamespaces.
fanOut:
  enabled: true

# SecretReplica.
replication:
  enabled: true
  # The servers that a kubeconfig may name, such as https://hub.example:6443.
  allowedHubServers: []

# SecretService.
secretServices:
  enabled: true
  # The addresses that a Service may point at, such as 10.0.0.0/8. Empty means any.
  allowedRanges: []

serviceAccount:
  create: true
  annotations: {}
  name: ""
rbac:
  create: true
  # Lets a namespace's admins and editors manage its HSMSecrets and HSMPushSecrets, and its viewers see them.
  aggregate: true

crds:
  # Bring the CRDs up to date before each install and upgrade, with a Job. They are never deleted.
  install: true

# Refuses pods outside the release's namespace that ask the kubelet for one of its tokens.
admissionPolicy:
  enabled: true

networkPolicy:
  # Only the manager may then reach agents and discovery.
  enabled: false
  # Peers that may reach the API and the metrics. Empty means any.
  from: []

podDisruptionBudget:
  enabled: false
  maxUnavailable: 1

# Each item is a name and the fields of an HSMDevice's spec; labels and annotations are optional.
# These resources, and the HSMSecrets below, stay when they are removed here or the release is uninstalled.
# `--wait` waits for the operator to accept them. To wait until one is ready, annotate it hsm.j5t.io/wait: "true".
hsmdevice:
  enabled: false
  devices: []

# Each item is a name, a namespace and the fields of an HSMSecret's spec.
hsmsecret:
  enabled: false
  secrets: []
