---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hsmpushsecrets.hsm.j5t.io
spec:
  group: hsm.j5t.io
  names:
    categories:
    - hsm
    kind: HSMPushSecret
    plural: hsmpushsecrets
    shortNames:
    - hsmpush
    singular: hsmpushsecret
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.path
      name: Path
      type: string
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .status.lastPushTime
      name: Last Push
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Stores a Secret's keys, and generated ones, on the token.
        properties:
          spec:
            description: What to store, and where.
            properties:
              deletionPolicy:
                description: >-
                  None (the default) leaves the keys on the token when this resource goes. Delete
                  removes those it owns.
                enum:
                - None
                - Delete
                nullable: true
                type: string
              deletionTimeout:
                description: "How long a deletion waits for the token before it leaves the keys behind. Default: 1m. At most 1h counts."
                nullable: true
                pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$
                type: string
              destination:
                description: Where to store the keys.
                nullable: true
                properties:
                  deviceRef:
                    description: "The HSMDevice. Default: the only one, else the one annotated hsm.j5t.io/default: \"true\"."
                    nullable: true
                    type: string
                  path:
                    description: "The path, which this namespace must be allowed to write. Default: ns/<namespace>/<name>."
                    maxLength: 512
                    nullable: true
                    pattern: ^[A-Za-z0-9._-]+(/[A-Za-z0-9._-]+)*$
                    type: string
                type: object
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
              push:
                description: >-
                  The keys. Generators win over templates, and templates over the Secret's own
                  keys.
                properties:
                  generators:
                    description: Keys to generate. Each is generated once, and changes only by rotation.
                    items:
                      description: A key to generate.
                      properties:
                        destinationSecretName:
                          description: >-
                            The key's name on the token. After a rotation, <name>.previous holds the value
                            before.
                          maxLength: 244
                          pattern: ^[A-Za-z0-9._-]+$
                          type: string
                        generatorRef:
                          description: The ClusterGenerator to use.
                          properties:
                            kind:
                              description: If given, the ClusterGenerator's spec.kind must be this.
                              enum:
                              - Password
                              - UUID
                              - Bytes
                              - SSHKey
                              - AgeKey
                              nullable: true
                              type: string
                            name:
                              description: The ClusterGenerator's name.
                              type: string
                          required:
                          - name
                          type: object
                        rotateEvery:
                          description: "Generate a new value this long after the last, such as 30d. Default: the ClusterGenerator's."
                          nullable: true
                          pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$
                          type: string
                      required:
                      - destinationSecretName
                      - generatorRef
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - destinationSecretName
                    x-kubernetes-list-type: map
                  secret:
                    description: A Secret in this namespace.
                    nullable: true
                    properties:
                      secretName:
                        description: The Secret's name.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      secretNamespace:
                        description: If given, it must be this resource's own namespace.
                        nullable: true
                        type: string
                      template:
                        description: Builds the keys from those of the Secret.
                        nullable: true
                        properties:
                          data:
                            additionalProperties:
                              type: string
                            description: >-
                              The keys to store. A template sees each of the Secret's keys as a variable, and
                              as keys["tls.crt"].
                            maxProperties: 10000
                            type: object
                          includeAllSecrets:
                            description: Store the Secret's own keys beside those of data.
                            nullable: true
                            type: boolean
                        type: object
                    required:
                    - secretName
                    type: object
                type: object
                x-kubernetes-validations:
                - message: give a secret, generators or both
                  rule: has(self.secret) || (has(self.generators) && size(self.generators) > 0)
              resyncInterval:
                description: >-
                  How often to check for a missed change, such as 1h30m. Changes and drift are
                  acted on at once anyway.
                nullable: true
                pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$
                type: string
              updatePolicy:
                description: >-
                  None (the default) leaves alone the keys that this resource does not own, and
                  its own while the source is not known to be newer. Replace overwrites both.
                  IfNotExists copies only the keys that the token lacks.
                enum:
                - None
                - Replace
                - IfNotExists
                nullable: true
                type: string
            required:
            - push
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator last observed. It is written only when it changes.
            nullable: true
            properties:
              conditions:
                description: >-
                  Ready is true while the token holds every key as the spec asks. Otherwise it
                  says why, and what to do.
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
                description: The HSMDevice last pushed to.
                nullable: true
                type: string
              foreignKeys:
                description: The keys that it would store, but that someone else put there.
                items:
                  type: string
                type: array
              generatedKeys:
                description: >-
                  The keys that it has generated. One that goes missing from the token is not
                  generated again unasked.
                items:
                  description: What is remembered of a generated key.
                  properties:
                    answeredRotations:
                      description: >-
                        Digests of the hsm.j5t.io/rotate annotations that need no further answer,
                        oldest first.
                      items:
                        type: string
                      type: array
                    generatedAt:
                      description: When it was last generated, or was found to be missing.
                      format: date-time
                      nullable: true
                      type: string
                    key:
                      description: The key's name.
                      type: string
                  required:
                  - key
                  type: object
                type: array
              heldKeys:
                description: >-
                  The keys that it does not write until a person decides. The Ready condition
                  says how.
                items:
                  type: string
                type: array
              lastPushTime:
                description: When it last wrote to the token.
                format: date-time
                nullable: true
                type: string
              nextRotationTime:
                description: When a generated key next rotates.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              ownedKeys:
                description: "The keys there that this resource owns. This is a report: the token's own record decides."
                items:
                  type: string
                type: array
              path:
                description: The path last pushed to.
                nullable: true
                type: string
              seenForceSyncs:
                description: >-
                  Digests of the values that the hsm.j5t.io/force-sync annotation has had. Only a
                  new one ends a hold.
                items:
                  type: string
                type: array
              sourceMatched:
                description: >-
                  When the source was found to be what the token holds. A later state of it is
                  newer than the token's.
                nullable: true
                properties:
                  generation:
                    description: This resource's generation.
                    format: int64
                    type: integer
                  pushes:
                    description: "Names the pushes that the token held. Opaque: it says nothing about the data."
                    type: string
                  resourceVersion:
                    description: The source's resourceVersion then, or when a push of it last began.
                    type: string
                required:
                - generation
                - pushes
                - resourceVersion
                type: object
              sourceOnly:
                description: >-
                  That version held the source's keys and no other, so the source alone can bring
                  it back.
                type: boolean
              storeId:
                description: The store last pushed to.
                nullable: true
                type: string
              version:
                description: "The version of the path then. Opaque: it says nothing about the data."
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: HSMPushSecret
        type: object
    served: true
    storage: true
    subresources:
      status: {}
