---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hsmpools.hsm.j5t.io
spec:
  group: hsm.j5t.io
  names:
    categories:
    - hsm
    kind: HSMPool
    plural: hsmpools
    shortNames:
    - hsmpool
    singular: hsmpool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.totalDevices
      name: Total
      type: integer
    - jsonPath: .status.availableDevices
      name: Available
      type: integer
    - jsonPath: .status.reportingPods[*].podName
      name: Reporting
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.lastAggregationTime
      name: Last Aggregation
      type: date
    - jsonPath: .status.secrets
      name: Secrets
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The state of one HSMDevice's tokens. The operator creates it as <device>-pool.
        properties:
          spec:
            default: {}
            description: The pool's own settings. The operator creates the pool, and keeps your edits.
            properties:
              gracePeriod:
                default: 5m
                description: How long a lost token keeps its agent, such as 90s or 1h30m.
                nullable: true
                pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$
                type: string
              hsmDeviceRefs:
                description: "Accepted for compatibility and ignored: the owner reference names the HSMDevice."
                items:
                  type: string
                type: array
              mirroring:
                description: "Accepted for compatibility and ignored: set mirroring on the HSMDevice."
                nullable: true
                properties:
                  autoFailover:
                    description: "Accepted for compatibility and ignored: reads always fail over."
                    nullable: true
                    type: boolean
                  minCopies:
                    description: "A write is acknowledged only once this many tokens hold it. Default: 1."
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  policy:
                    description: >-
                      Disabled turns mirroring off. Absent or Active, every admitted token holds
                      every secret. None and ReadOnly mirror too, as they did under the Go operator.
                    nullable: true
                    type: string
                  primaryNode:
                    description: "Accepted for compatibility and ignored: no token is primary."
                    nullable: true
                    type: string
                  syncInterval:
                    description: "Accepted for compatibility and ignored: changes are copied at once."
                    format: int32
                    nullable: true
                    type: integer
                  targetNodes:
                    description: "Accepted for compatibility and ignored: every admitted token is a mirror."
                    items:
                      type: string
                    type: array
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator last observed. It is written only when it changes.
            nullable: true
            properties:
              aggregatedDevices:
                description: The devices that discovery found.
                items:
                  description: A device that discovery found.
                  properties:
                    available:
                      description: Whether it is attached now.
                      type: boolean
                    deviceInfo:
                      additionalProperties:
                        type: string
                      description: What the node says about it, such as vendor-id and product-id.
                      type: object
                    devicePath:
                      description: Its device node or directory.
                      type: string
                    health:
                      description: Its state, as in tokens.
                      nullable: true
                      type: string
                    lastSeen:
                      description: When it was found or, if it is lost, when it went missing.
                      format: date-time
                      nullable: true
                      type: string
                    lastSyncTime:
                      description: When it last caught up.
                      format: date-time
                      nullable: true
                      type: string
                    mirroredFrom:
                      description: The token that it last copied from.
                      nullable: true
                      type: string
                    nodeName:
                      description: The node that it is attached to.
                      type: string
                    resourceName:
                      description: The extended resource that gives a pod this device.
                      nullable: true
                      type: string
                    role:
                      description: Primary for a token that serves the store, else Standby.
                      nullable: true
                      type: string
                    serialNumber:
                      description: Its serial.
                      nullable: true
                      type: string
                  required:
                  - available
                  - devicePath
                  - nodeName
                  type: object
                type: array
              availableDevices:
                default: 0
                description: Tokens that are attached now.
                format: int32
                type: integer
              backup:
                description: The store's last automatic backup.
                nullable: true
                properties:
                  name:
                    description: Its name under spec.backup.url.
                    type: string
                  secrets:
                    description: Secrets that it holds.
                    format: int64
                    type: integer
                  time:
                    description: When it was taken.
                    format: date-time
                    type: string
                  upToDate:
                    description: Whether it holds every write to the store.
                    type: boolean
                required:
                - name
                - secrets
                - time
                - upToDate
                type: object
              conditions:
                description: Ready is true while a token serves the store.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              conflicts:
                description: Paths that keep the losing side of two writes that did not see each other.
                items:
                  type: string
                type: array
              expectedPods:
                default: 0
                description: Discovery pods that should report.
                format: int32
                type: integer
              lastAggregationTime:
                description: When discovery last reported a change.
                format: date-time
                nullable: true
                type: string
              mirroring:
                description: How the tokens copy one another.
                nullable: true
                properties:
                  enabled:
                    description: Whether the policy mirrors.
                    type: boolean
                  failoverCount:
                    default: 0
                    description: How often reads have moved to another token.
                    format: int32
                    type: integer
                  lastSyncTime:
                    description: When a token last caught up.
                    format: date-time
                    nullable: true
                    type: string
                  mirroredNodes:
                    description: The nodes whose tokens hold every secret.
                    items:
                      type: string
                    type: array
                  primaryNode:
                    description: The node of the token that is read first.
                    nullable: true
                    type: string
                  syncErrors:
                    description: Why copies are failing.
                    items:
                      type: string
                    type: array
                required:
                - enabled
                type: object
              notes:
                description: Remarks that need no action at once, such as settings that are ignored.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              phase:
                description: "How far discovery has come: Pending, Aggregating, Partial, Ready or Error."
                enum:
                - Pending
                - Aggregating
                - Partial
                - Ready
                - Error
                nullable: true
                type: string
              reportingPods:
                description: The discovery pods and their reports.
                items:
                  description: The report of one discovery pod.
                  properties:
                    devicesFound:
                      description: Devices that it found.
                      format: int32
                      type: integer
                    discoveryStatus:
                      description: completed, pending, failed or unknown.
                      type: string
                    error:
                      description: Why its scan failed.
                      nullable: true
                      type: string
                    fresh:
                      description: Whether the pod is reporting now.
                      type: boolean
                    lastReportTime:
                      description: When its report last changed.
                      format: date-time
                      nullable: true
                      type: string
                    nodeName:
                      description: Its node.
                      type: string
                    podName:
                      description: The pod.
                      type: string
                  required:
                  - devicesFound
                  - discoveryStatus
                  - fresh
                  - nodeName
                  - podName
                  type: object
                type: array
              sealingRecipient:
                description: >-
                  The age public key to seal values to. It is there once the key has a second
                  copy.
                nullable: true
                type: string
              secrets:
                description: Secrets in the store.
                format: int64
                nullable: true
                type: integer
              singleCopySecrets:
                description: Secrets that only one token holds.
                format: int64
                nullable: true
                type: integer
              storeId:
                description: The id that the pool's tokens share.
                nullable: true
                type: string
              tokens:
                description: Each token, by serial.
                items:
                  description: One token of the pool.
                  properties:
                    damagedPages:
                      description: Pages that are missing or unreadable.
                      format: int64
                      nullable: true
                      type: integer
                    freeBytes:
                      description: Bytes left for new secrets.
                      format: int64
                      nullable: true
                      type: integer
                    freeObjects:
                      description: Objects left for new secrets.
                      format: int64
                      nullable: true
                      type: integer
                    graceDeadline:
                      description: When its agent is removed, unless it returns.
                      format: date-time
                      nullable: true
                      type: string
                    inSync:
                      description: Whether it holds the newest version of every secret.
                      nullable: true
                      type: boolean
                    lostSince:
                      description: When it went missing.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      description: What is wrong and what to do, unless it is Ready.
                      nullable: true
                      type: string
                    nodeName:
                      description: The node on which it was last seen.
                      nullable: true
                      type: string
                    oldLayoutSecrets:
                      description: Secrets still in the Go operator's layout, which is not encrypted.
                      format: int64
                      nullable: true
                      type: integer
                    secrets:
                      description: Secrets that it holds.
                      format: int64
                      nullable: true
                      type: integer
                    serial:
                      description: The serial under which discovery found it.
                      type: string
                    state:
                      description: >-
                        One word for its state, such as Ready, Starting, PendingApproval, PinRejected
                        or Lost.
                      type: string
                    usedBytes:
                      description: Bytes in use.
                      format: int64
                      nullable: true
                      type: integer
                    usedObjects:
                      description: Objects in use.
                      format: int64
                      nullable: true
                      type: integer
                  required:
                  - serial
                  - state
                  type: object
                type: array
              totalDevices:
                default: 0
                description: Tokens known, lost ones included.
                format: int32
                type: integer
            type: object
        title: HSMPool
        type: object
    served: true
    storage: true
    subresources:
      status: {}
