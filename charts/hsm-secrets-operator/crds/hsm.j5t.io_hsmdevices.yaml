---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hsmdevices.hsm.j5t.io
spec:
  group: hsm.j5t.io
  names:
    categories:
    - hsm
    kind: HSMDevice
    plural: hsmdevices
    shortNames:
    - hsmdev
    singular: hsmdevice
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.deviceType
      name: Type
      type: string
    - jsonPath: .spec.discovery.autoDiscovery
      name: Discovery
      type: string
    - jsonPath: .spec.maxDevices
      name: Max Devices
      type: integer
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A set of tokens that hold one store of secrets. Honoured only in the operator's
          namespace.
        properties:
          spec:
            description: Which tokens to use, how to open them, and who may reach their secrets.
            properties:
              access:
                description: Grants namespaces access to paths outside their own ns/<namespace>/.
                items:
                  description: Lets some namespaces use some paths.
                  properties:
                    namespaceSelector:
                      description: >-
                        Further namespaces, by label. Whoever can label a namespace can then grant it
                        access.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    namespaces:
                      description: The namespaces, by name. "*" means all.
                      items:
                        pattern: ^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                        type: string
                      type: array
                    paths:
                      description: >-
                        Path patterns. * matches within a segment, and ** matches one or more whole
                        segments.
                      items:
                        maxLength: 512
                        pattern: ^[A-Za-z0-9._*-]+(/[A-Za-z0-9._*-]+)*$
                        type: string
                      minItems: 1
                      type: array
                    verbs:
                      description: "read, write or both. Default: read."
                      items:
                        enum:
                        - read
                        - write
                        type: string
                      type: array
                  required:
                  - paths
                  type: object
                  x-kubernetes-validations:
                  - message: "a rule needs namespaces or a namespaceSelector; namespaces: [\"*\"] means all"
                    rule: >-
                      (has(self.namespaces) && size(self.namespaces) > 0) ||
                      has(self.namespaceSelector)
                maxItems: 1024
                type: array
              backup:
                description: Where an encrypted backup is written after each change. Without it, none is.
                nullable: true
                properties:
                  credentialsSecret:
                    description: >-
                      For s3://, a Secret in the operator's namespace with AWS_ACCESS_KEY_ID and
                      AWS_SECRET_ACCESS_KEY.
                    nullable: true
                    properties:
                      name:
                        description: Its name.
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  keep:
                    description: "How many backups to keep. Default: 30."
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  recipients:
                    description: The age public keys that can open a backup.
                    items:
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                  url:
                    description: s3://BUCKET/FOLDER, or file:///DIRECTORY for a volume of the manager.
                    type: string
                required:
                - recipients
                - url
                type: object
              devicePath:
                description: "Deprecated: use discovery.devicePath, which wins."
                nullable: true
                properties:
                  path:
                    description: >-
                      A glob, such as /var/lib/hsm-tokens/*. The last segment of each match is that
                      token's serial.
                    type: string
                  permissions:
                    description: "The agent's access to a device node: some of r, w and m. Default: rw."
                    nullable: true
                    type: string
                required:
                - path
                type: object
              deviceType:
                description: >-
                  PicoHSM, SmartCard-HSM, YubiHSM, TPM, SoftHSM or Generic. Picks the default
                  pkcs11.libraryPath. Any other value acts as Generic.
                type: string
              discovery:
                description: How to find the tokens. Without it, every CCID device is a candidate.
                nullable: true
                properties:
                  autoDiscovery:
                    description: Also consider every device that libccid can drive. These wait for approval.
                    nullable: true
                    type: boolean
                  devicePath:
                    description: Device nodes or, for SoftHSM, token directories.
                    nullable: true
                    properties:
                      path:
                        description: >-
                          A glob, such as /var/lib/hsm-tokens/*. The last segment of each match is that
                          token's serial.
                        type: string
                      permissions:
                        description: "The agent's access to a device node: some of r, w and m. Default: rw."
                        nullable: true
                        type: string
                    required:
                    - path
                    type: object
                  static:
                    description: Tokens that cannot be discovered, such as network HSMs.
                    items:
                      description: A token that is taken to be reachable from one node.
                      properties:
                        nodeName:
                          description: The node on which its agent runs.
                          minLength: 1
                          type: string
                        serial:
                          description: >-
                            The name of this token in the pool. Unless tokenSerial is set, the token must
                            show it as its serial.
                          minLength: 1
                          type: string
                        tokenSerial:
                          description: >-
                            The serial that the token shows, if its name is another; "" if it shows none.
                            No other token gets the PIN.
                          nullable: true
                          type: string
                      required:
                      - nodeName
                      - serial
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - serial
                    x-kubernetes-list-type: map
                  usb:
                    description: "USB devices to use: a list of {vendorId, productId, serialNumber}, or one such object."
                    items:
                      description: Matches USB devices. An empty field matches anything.
                      properties:
                        productId:
                          description: Four hex digits without 0x, in quotes, such as "10fd".
                          type: string
                        serialNumber:
                          description: Match only this serial, and admit that token.
                          nullable: true
                          type: string
                        vendorId:
                          description: Four hex digits without 0x, in quotes, such as "2e8a".
                          type: string
                      type: object
                    properties:
                      productId:
                        description: Four hex digits without 0x, in quotes, such as "10fd".
                        type: string
                      serialNumber:
                        description: Match only this serial, and admit that token.
                        nullable: true
                        type: string
                      vendorId:
                        description: Four hex digits without 0x, in quotes, such as "2e8a".
                        type: string
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              history:
                description: How many earlier versions the tokens keep, as far as they have room.
                nullable: true
                properties:
                  maxAge:
                    description: "How long a version is kept after it was replaced, such as 12h or 90d. 0 means without end. Default: 30d."
                    nullable: true
                    pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$
                    type: string
                  versions:
                    description: "Earlier versions of each path. 0 keeps no history. Default: 10."
                    format: int32
                    maximum: 1000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
              maxDevices:
                default: 10
                description: The most tokens to use on one node. Zero or less means no limit.
                format: int32
                nullable: true
                type: integer
              mirroring:
                description: How the tokens copy one another.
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
              namespaceAccess:
                description: "What each namespace may do under its own ns/<namespace>/. Default: ReadWrite."
                enum:
                - ReadWrite
                - Read
                - None
                nullable: true
                type: string
              namespaceQuota:
                description: Limits on what each namespace writes. The operator's namespace has none.
                nullable: true
                properties:
                  bytes:
                    description: "The most bytes that one namespace may keep under ns/<namespace>/. 0 means no limit. Default: a quarter of the smallest token, and at most 16 MiB."
                    format: int64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  writesPerMinute:
                    description: "The most writes that one namespace may make in a minute. 0 means no limit. Default: 600."
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: Look for tokens only on nodes with these labels.
                type: object
              pkcs11:
                description: How to open a token.
                nullable: true
                properties:
                  autoProvision:
                    description: "Give its PINs to an admitted token that is proven blank, under a serial that never had a PIN. The SO PIN is saved in a Secret first. Default: true for a TPM, else false."
                    nullable: true
                    type: boolean
                  encryption:
                    description: >-
                      Required (the default) encrypts secrets under a key that the token derives.
                      None is for tokens that cannot derive one. It is fixed when a token is first written.
                    enum:
                    - Required
                    - None
                    nullable: true
                    type: string
                  libraryPath:
                    description: The PKCS#11 module, as the agent sees it. The default follows from deviceType.
                    nullable: true
                    type: string
                  maxBytes:
                    description: Overrides the profile's limit on the bytes of all objects together.
                    format: int64
                    minimum: 4096.0
                    nullable: true
                    type: integer
                  maxObjects:
                    description: >-
                      Overrides the profile's limit on the number of objects. Under OpenSC it is at
                      most 120.
                    format: int32
                    minimum: 10.0
                    nullable: true
                    type: integer
                  pageBytes:
                    description: Overrides the profile's limit on the bytes of one object.
                    format: int32
                    maximum: 1048576.0
                    minimum: 1024.0
                    nullable: true
                    type: integer
                  pinSecret:
                    description: The Secret that holds the user PIN. A trailing newline is dropped.
                    nullable: true
                    properties:
                      key:
                        description: The key that holds the PIN.
                        type: string
                      name:
                        description: The Secret's name.
                        type: string
                      namespace:
                        description: "The Secret's namespace. Default: the HSMDevice's."
                        nullable: true
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  profile:
                    description: "The token's limits and quirks: OpenSC, Pico, YubiHSM, SoftHSM or Generic. Default: detected."
                    enum:
                    - OpenSC
                    - Pico
                    - YubiHSM
                    - SoftHSM
                    - Generic
                    nullable: true
                    type: string
                  slotId:
                    description: >-
                      Use the token in this slot. 0 means unset. Slots move on replug, so prefer
                      tokenLabel.
                    format: int64
                    nullable: true
                    type: integer
                  tokenLabel:
                    description: Use the token with this label.
                    nullable: true
                    type: string
                type: object
              pkcs11LibraryPath:
                description: "Deprecated: use pkcs11.libraryPath, which wins."
                nullable: true
                type: string
              serials:
                description: >-
                  The serials of the tokens that may receive the PIN and the secrets. "*" admits
                  any token.
                items:
                  minLength: 1
                  type: string
                type: array
              tolerations:
                description: >-
                  Tolerations for the discovery and agent pods, besides that of the hsm-node
                  taint.
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: >-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                        default, it is not set, which means tolerate the taint forever (do not evict). Zero
                        and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                type: array
              tpm:
                description: >-
                  How to use each selected node's TPM. deviceType TPM needs none of it; with
                  another, it adds the TPMs to the pool.
                nullable: true
                properties:
                  pagesDir:
                    description: "The directory of each node that holds its encrypted pages. Default: /var/lib/hsm-tpm."
                    nullable: true
                    pattern: ^(/\.?[A-Za-z0-9_-][A-Za-z0-9._-]*)+$
                    type: string
                  tcti:
                    description: "The way to the TPM, or to swtpm:host=HOST,port=N for trying it out. Default: device:/dev/tpmrm0."
                    nullable: true
                    pattern: >-
                      ^(device:/dev/[A-Za-z0-9_-]+|swtpm:host=[A-Za-z0-9.:-]+,port=([1-5]?[0-9]{1,4}|6[0-4][0-9]{3}))$
                    type: string
                type: object
              usb:
                description: "Deprecated: use discovery.usb, which wins."
                items:
                  description: Matches USB devices. An empty field matches anything.
                  properties:
                    productId:
                      description: Four hex digits without 0x, in quotes, such as "10fd".
                      type: string
                    serialNumber:
                      description: Match only this serial, and admit that token.
                      nullable: true
                      type: string
                    vendorId:
                      description: Four hex digits without 0x, in quotes, such as "2e8a".
                      type: string
                  type: object
                properties:
                  productId:
                    description: Four hex digits without 0x, in quotes, such as "10fd".
                    type: string
                  serialNumber:
                    description: Match only this serial, and admit that token.
                    nullable: true
                    type: string
                  vendorId:
                    description: Four hex digits without 0x, in quotes, such as "2e8a".
                    type: string
                x-kubernetes-preserve-unknown-fields: true
            required:
            - deviceType
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator last observed.
            nullable: true
            properties:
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
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              pendingSerials:
                description: Tokens that wait for approval. Add one to spec.serials to admit it.
                items:
                  type: string
                type: array
              sealingRecipient:
                description: >-
                  The age public key to seal values to. It is there once the key has a second
                  copy.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: HSMDevice
        type: object
    served: true
    storage: true
    subresources:
      status: {}
