---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterhsmsecrets.hsm.j5t.io
spec:
  group: hsm.j5t.io
  names:
    categories:
    - hsm
    kind: ClusterHSMSecret
    plural: clusterhsmsecrets
    shortNames:
    - chsmsec
    singular: clusterhsmsecret
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.matchedNamespaces
      name: Namespaces
      type: integer
    - jsonPath: .status.readyNamespaces
      name: In Sync
      type: integer
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Keeps an HSMSecret of its own name in each matching namespace. Access rules
          still apply.
        properties:
          spec:
            description: The namespaces, and the HSMSecret that each gets.
            properties:
              hsmSecretSpec:
                description: The spec of each HSMSecret.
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
              namespaceSelector:
                description: Further namespaces, by label. An empty selector matches all.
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
                description: Namespaces, by name. One that does not exist yet is waited for.
                items:
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                type: array
            required:
            - hsmSecretSpec
            type: object
            x-kubernetes-validations:
            - message: give namespaces or a namespaceSelector; an empty selector matches all
              rule: has(self.namespaces) || has(self.namespaceSelector)
          status:
            default:
              observedGeneration: -1
            description: What the operator last observed. It is written only when it changes.
            nullable: true
            properties:
              conditions:
                description: Ready is true while every HSMSecret is.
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
              failures:
                description: The first 100 namespaces in which something is wrong.
                items:
                  description: What is wrong in one namespace.
                  properties:
                    message:
                      description: What is wrong, and what to do.
                      type: string
                    namespace:
                      description: The namespace.
                      type: string
                    reason:
                      description: The reason, as in a condition.
                      type: string
                  required:
                  - message
                  - namespace
                  - reason
                  type: object
                type: array
              matchedNamespaces:
                default: 0
                description: Namespaces that match.
                format: int64
                type: integer
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              readyNamespaces:
                default: 0
                description: Namespaces whose HSMSecret is ready.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: ClusterHSMSecret
        type: object
    served: true
    storage: true
    subresources:
      status: {}
