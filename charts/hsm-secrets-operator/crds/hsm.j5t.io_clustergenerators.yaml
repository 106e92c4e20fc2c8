---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustergenerators.hsm.j5t.io
spec:
  group: hsm.j5t.io
  names:
    categories:
    - hsm
    kind: ClusterGenerator
    plural: clustergenerators
    shortNames:
    - hsmgen
    singular: clustergenerator
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.kind
      name: Kind
      type: string
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A recipe for random values, which HSMPushSecrets in any namespace may use.
        properties:
          spec:
            description: What to generate.
            properties:
              generator:
                description: >-
                  The settings of that kind. A change applies from the next value on, and rotates
                  nothing.
                nullable: true
                properties:
                  bytesSpec:
                    description: For the kind Bytes.
                    nullable: true
                    properties:
                      encoding:
                        description: hex (the default) or base64.
                        enum:
                        - hex
                        - base64
                        nullable: true
                        type: string
                      length:
                        description: "The number of bytes, before encoding. Default: 32."
                        format: int32
                        maximum: 4096.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                    type: object
                  passwordSpec:
                    description: For the kind Password.
                    nullable: true
                    properties:
                      allowRepeat:
                        description: "Whether a character may occur twice. Default: only where a default count leaves no other way."
                        nullable: true
                        type: boolean
                      digits:
                        description: "How many are digits. Default: a quarter."
                        format: int32
                        maximum: 4096.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      length:
                        default: 24
                        description: The number of characters.
                        format: int32
                        maximum: 4096.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      noUpper:
                        description: Use no capital letters.
                        nullable: true
                        type: boolean
                      symbolCharacters:
                        description: "The symbols to draw from: ASCII punctuation, each once. Default: !#%()*+,-./:;<=>?@[]^_{}"
                        maxLength: 32
                        minLength: 1
                        nullable: true
                        pattern: ^[!-/:-@\[-`{-~]+$
                        type: string
                        x-kubernetes-validations:
                        - message: list each symbol once
                          rule: self.split('').all(c, self.indexOf(c) == self.lastIndexOf(c))
                      symbols:
                        description: "How many are symbols. Default: a quarter."
                        format: int32
                        maximum: 4096.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        digits and symbols, a quarter of length each by default, add up to more than
                        length
                      rule: >-
                        self.?digits.orValue(self.length / 4) + self.?symbols.orValue(self.length / 4)
                        <= self.length
                    - message: "more than 10 digits need allowRepeat: true"
                      rule: >-
                        self.?allowRepeat.orValue(!has(self.digits)) ||
                        self.?digits.orValue(self.length / 4) <= 10
                    - message: "more symbols than there are symbolCharacters need allowRepeat: true"
                      rule: "self.?allowRepeat.orValue(!has(self.symbols)) || self.?symbols.orValue(self.length / 4) <= (has(self.symbolCharacters) ? size(self.symbolCharacters) : 24)"
                    - message: "more letters than the alphabet has need allowRepeat: true"
                      rule: "self.?allowRepeat.orValue(true) || self.length - self.?digits.orValue(self.length / 4) - self.?symbols.orValue(self.length / 4) <= (self.?noUpper.orValue(false) ? 26 : 52)"
                  uuidSpec:
                    description: "For the kind UUID, which has no settings: it is always version 4."
                    nullable: true
                    type: object
                type: object
              kind:
                description: "Password, UUID, Bytes, or a key pair: SSHKey or AgeKey."
                enum:
                - Password
                - UUID
                - Bytes
                - SSHKey
                - AgeKey
                type: string
              rotateEvery:
                description: "Generate a new value this long after the last, such as 30d. Default: never."
                nullable: true
                pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$
                type: string
            required:
            - kind
            type: object
            x-kubernetes-validations:
            - message: generator may hold only the settings of this kind
              rule: "!has(self.generator) || ((!has(self.generator.passwordSpec) || self.kind == 'Password') && (!has(self.generator.uuidSpec) || self.kind == 'UUID') && (!has(self.generator.bytesSpec) || self.kind == 'Bytes'))"
          status:
            default:
              observedGeneration: -1
            description: What the operator last observed.
            nullable: true
            properties:
              conditions:
                description: Ready is true if the settings can be met.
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
            type: object
        required:
        - spec
        title: ClusterGenerator
        type: object
    served: true
    storage: true
    subresources:
      status: {}
