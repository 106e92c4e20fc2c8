---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: secretservices.apps.j5t.io
spec:
  group: apps.j5t.io
  names:
    categories:
    - hsm
    kind: SecretService
    plural: secretservices
    singular: secretservice
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.secretName
      name: Secret
      type: string
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Makes a Service of each key of a Secret whose value is ip:port. Readers of
          EndpointSlices see the address.
        properties:
          spec:
            description: The Secret that holds the addresses.
            properties:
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
              secretName:
                description: >-
                  A Secret in this namespace. Each value is ip:port, [ip]:port, or a
                  comma-separated list of them.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
            required:
            - secretName
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator last observed. It is written only when it changes.
            nullable: true
            properties:
              conditions:
                description: Ready is true while every key that is not skipped has its Service.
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
              services:
                description: The keys that have a Service.
                items:
                  type: string
                type: array
              skipped:
                description: The first 100 keys that were passed over.
                items:
                  description: A key that was passed over.
                  properties:
                    key:
                      description: The key.
                      type: string
                    message:
                      description: What is wrong, and what to do. It never holds the value.
                      type: string
                    reason:
                      description: The reason, as in a condition.
                      type: string
                  required:
                  - key
                  - message
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        title: SecretService
        type: object
    served: true
    storage: true
    subresources:
      status: {}
