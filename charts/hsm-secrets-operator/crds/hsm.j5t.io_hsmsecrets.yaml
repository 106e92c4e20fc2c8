---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hsmsecrets.hsm.j5t.io
spec:
  group: hsm.j5t.io
  names:
    categories:
    - hsm
    kind: HSMSecret
    plural: hsmsecrets
    shortNames:
    - hsmsec
    singular: hsmsecret
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.secretRef.name
      name: Secret Name
      type: string
    - jsonPath: .status.syncStatus
      name: Sync Status
      type: string
    - jsonPath: .status.lastSyncTime
      name: Last Sync
      type: date
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .status.path
      name: Path
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps a Secret in step with a secret on the token.
        properties:
          spec:
            default: {}
            description: Where the data comes from, and the Secret that it goes to.
            properties:
              autoSync:
                default: true
                description: >-
                  Follow changes on the token. If false, sync once for each change of the spec or
                  of the hsm.j5t.io/force-sync annotation.
                nullable: true
                type: boolean
              creationPolicy:
                description: >-
                  Owner (the default) creates the Secret, which goes when this resource does.
                  Orphan creates it, and it stays. Adopt is Owner, and takes over an existing Secret.
                  AdoptOrphan takes one over, adds no label, and it stays. Merge writes only its
                  own keys into an existing one.
                enum:
                - Owner
                - Orphan
                - Adopt
                - AdoptOrphan
                - Merge
                nullable: true
                type: string
              deletionPolicy:
                description: "What a deletion on the token does to the Secret: Retain (the default) or Delete. An absent token deletes nothing."
                enum:
                - Retain
                - Delete
                nullable: true
                type: string
              deviceRef:
                description: "The HSMDevice to read from. Default: the only one, else the one annotated hsm.j5t.io/default: \"true\"."
                nullable: true
                type: string
              hsmPath:
                description: "Deprecated: use path, which wins."
                nullable: true
                type: string
              immutable:
                description: >-
                  Make the Secret immutable. A later change is then reported, unless
                  replaceImmutable is set.
                nullable: true
                type: boolean
              keys:
                description: "Take only these keys of path, or without one of sealed, and rename them. Default: all keys."
                items:
                  description: Selects one key.
                  properties:
                    as:
                      description: "Its new name. Default: the same."
                      maxLength: 253
                      nullable: true
                      pattern: ^[A-Za-z0-9._-]+$
                      type: string
                    key:
                      description: The key on the token. It must exist.
                      maxLength: 253
                      pattern: ^[A-Za-z0-9._-]+$
                      type: string
                  required:
                  - key
                  type: object
                maxItems: 10000
                type: array
              parentRef:
                description: "The operator instance that serves this resource. Default: the default instance."
                nullable: true
                properties:
                  group:
                    description: Accepted for compatibility and ignored.
                    nullable: true
                    type: string
                  kind:
                    description: Accepted for compatibility and ignored.
                    nullable: true
                    type: string
                  name:
                    description: "The instance's name: that of its manager Deployment."
                    type: string
                  namespace:
                    description: "The instance's namespace. Default: any."
                    nullable: true
                    type: string
                required:
                - name
                type: object
              path:
                description: "The secret's path on the token. Default: none if there are sealed values; else ns/<namespace>/<name> if the store has or had it, else <name>."
                maxLength: 512
                nullable: true
                pattern: ^[A-Za-z0-9._-]+(/[A-Za-z0-9._-]+)*$
                type: string
              replaceImmutable:
                description: Delete and recreate an immutable Secret to change it.
                nullable: true
                type: boolean
              sealed:
                additionalProperties:
                  type: string
                description: >-
                  Values that `kubectl hsm seal` has encrypted for this namespace, name and key.
                  They are the last source.
                maxProperties: 10000
                type: object
              secretName:
                description: "The Secret to write, in this namespace. Default: this resource's name."
                nullable: true
                type: string
              secretType:
                default: Opaque
                description: >-
                  The Secret's type. The data must suit it. Service-account and bootstrap token
                  types are refused.
                nullable: true
                type: string
              sources:
                description: Further paths to merge in. A later key replaces an earlier one of its name.
                items:
                  description: A further path.
                  properties:
                    keys:
                      description: "Take only these keys, and rename them. Default: all keys."
                      items:
                        description: Selects one key.
                        properties:
                          as:
                            description: "Its new name. Default: the same."
                            maxLength: 253
                            nullable: true
                            pattern: ^[A-Za-z0-9._-]+$
                            type: string
                          key:
                            description: The key on the token. It must exist.
                            maxLength: 253
                            pattern: ^[A-Za-z0-9._-]+$
                            type: string
                        required:
                        - key
                        type: object
                      maxItems: 10000
                      type: array
                    path:
                      description: The path, on the same HSMDevice. This namespace must be allowed to read it.
                      maxLength: 512
                      pattern: ^[A-Za-z0-9._-]+(/[A-Za-z0-9._-]+)*$
                      type: string
                  required:
                  - path
                  type: object
                maxItems: 32
                type: array
              syncInterval:
                default: 30
                description: >-
                  Seconds between checks for a missed change. Changes arrive at once anyway, and
                  a check costs no request.
                format: int32
                nullable: true
                type: integer
              template:
                description: Builds the Secret's data, labels and annotations.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: >-
                      The Secret's annotations. A template sees name, namespace and path, and no
                      value.
                    maxProperties: 10000
                    type: object
                  data:
                    additionalProperties:
                      type: string
                    description: >-
                      The Secret's keys. A template sees each stored key as a variable, and as
                      keys["tls.crt"].
                    maxProperties: 10000
                    type: object
                  includeAllSecrets:
                    description: Keep the stored keys beside those of data.
                    nullable: true
                    type: boolean
                  labels:
                    additionalProperties:
                      type: string
                    description: The Secret's labels. A template sees name, namespace and path, and no value.
                    maxProperties: 10000
                    type: object
                type: object
            type: object
            x-kubernetes-validations:
            - message: >-
                creationPolicy Merge cannot make a Secret immutable, since others write to it
                too
              rule: "!(has(self.creationPolicy) && self.creationPolicy == 'Merge' && has(self.immutable) && self.immutable)"
          status:
            default:
              observedGeneration: -1
            description: What the operator last observed. It is written only when it changes.
            nullable: true
            properties:
              conditions:
                description: >-
                  Ready is true while the Secret is as the spec asks. Otherwise it says why, and
                  what to do.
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
              device:
                description: The HSMDevice in use.
                nullable: true
                type: string
              deviceSyncStatus:
                description: What each token holds at this path.
                items:
                  description: What one token holds at a path.
                  properties:
                    checksum:
                      description: "The version that it holds. Opaque: it says nothing about the data."
                      nullable: true
                      type: string
                    deviceName:
                      description: The token's serial.
                      type: string
                    lastError:
                      description: Why it is not in sync.
                      nullable: true
                      type: string
                    lastSyncTime:
                      description: When it was first seen to hold this version.
                      format: date-time
                      nullable: true
                      type: string
                    online:
                      description: Whether it answers.
                      type: boolean
                    status:
                      description: InSync if that is the newest version, else OutOfSync.
                      enum:
                      - InSync
                      - OutOfSync
                      - Error
                      - Pending
                      nullable: true
                      type: string
                    version:
                      description: The clock of the version that it holds.
                      format: int64
                      nullable: true
                      type: integer
                  required:
                  - deviceName
                  - online
                  type: object
                type: array
              forceSync:
                description: The hsm.j5t.io/force-sync annotation that was last answered.
                nullable: true
                type: string
              hsmChecksum:
                description: "The version on the token. Opaque: it says nothing about the data."
                nullable: true
                type: string
              lastError:
                description: What is wrong, if anything.
                nullable: true
                type: string
              lastSyncTime:
                description: When the Secret was last brought up to date.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              path:
                description: The path in use.
                nullable: true
                type: string
              primaryDevice:
                description: The serial of a token that holds the synced version.
                nullable: true
                type: string
              sealingKeys:
                description: The sealing keys that opened its sealed values.
                items:
                  type: string
                type: array
              secretChecksum:
                description: "The version in the Secret. Opaque: it says nothing about the data."
                nullable: true
                type: string
              secretRef:
                description: The Secret that was written.
                nullable: true
                properties:
                  apiVersion:
                    description: API version of the referent.
                    type: string
                  fieldPath:
                    description: "If referring to a piece of an object instead of an entire object, this string should contain a valid JSON/Go field access statement, such as desiredState.manifest.containers[2]. For example, if the object reference is to a container within a pod, this would take on a value like: \"spec.containers{name}\" (where \"name\" refers to the name of the container that triggered the event) or if no container name is specified \"spec.containers[2]\" (container with index 2 in this pod). This syntax is chosen only to have some well-defined way of referencing a part of an object."
                    type: string
                  kind:
                    description: "Kind of the referent. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds"
                    type: string
                  name:
                    description: "Name of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                    type: string
                  namespace:
                    description: "Namespace of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/namespaces/"
                    type: string
                  resourceVersion:
                    description: "Specific resourceVersion to which this reference is made, if any. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#concurrency-control-and-consistency"
                    type: string
                  uid:
                    description: "UID of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#uids"
                    type: string
                type: object
              seenForceSyncs:
                description: >-
                  Digests of the values that the hsm.j5t.io/force-sync annotation has had. Only a
                  new one chooses another store.
                items:
                  type: string
                type: array
              sourceVersions:
                additionalProperties:
                  type: string
                description: The version of each further source, by path.
                type: object
              staleNodes:
                description: >-
                  The nodes whose kubelets may still give pods an immutable Secret that has been
                  replaced. * stands for any.
                items:
                  type: string
                type: array
              storeId:
                description: The store that the Secret's data came from.
                nullable: true
                type: string
              syncConflict:
                description: Whether the tokens disagree about this path in a way that needs a person.
                nullable: true
                type: boolean
              syncStatus:
                description: >-
                  InSync, OutOfSync (the Secret stands, but cannot be brought up to date),
                  Pending or Error.
                enum:
                - InSync
                - OutOfSync
                - Error
                - Pending
                nullable: true
                type: string
              syncedGeneration:
                description: The generation of the spec that was last synced.
                format: int64
                nullable: true
                type: integer
              version:
                description: The version that the Secret's data came from. An older one never replaces it.
                nullable: true
                type: string
            type: object
        title: HSMSecret
        type: object
    served: true
    storage: true
    subresources:
      status: {}
