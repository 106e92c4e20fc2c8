# What the scenarios add to the walk-through's installation.

# Node 1 is the one that gets killed.
nodeSelector: {kubernetes.io/hostname: host-2}
config: {logLevel: debug}
discovery:
  syncInterval: 1s
  sysfsRoot: /var/lib/sysfs-fixture
agent:
  absenceTimeout: 10s
  # The SoftHSM token behind USB and static devices, at SoftHSM's default place.
  # The nodes' TPMs are pseudo-terminals, which open only through a mount, not through the device node that is granted.
  extraVolumes:
    - {name: vendor, hostPath: {path: /var/lib/vendor-token, type: DirectoryOrCreate}}
    - {name: tpm, hostPath: {path: /dev/tpmrm0}}
  extraVolumeMounts:
    - {name: vendor, mountPath: /var/lib/softhsm/tokens}
    - {name: tpm, mountPath: /dev/tpmrm0}
# Renewed every 30 seconds, so every scenario runs across renewals and outlives the first certificates.
agentTls: {leafValidity: 150s, renewBefore: 120s}
networkPolicy: {enabled: true}
podDisruptionBudget: {enabled: true}
