---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: secretreplicas.hsm.j5t.io
spec:
  group: hsm.j5t.io
  names:
    categories:
    - hsm
    kind: SecretReplica
    plural: secretreplicas
    shortNames:
    - secrep
    singular: secretreplica
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.source.namespace
      name: Source Namespace
      type: string
    - jsonPath: .spec.source.name
      name: Source
      type: string
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .status.lastSyncTime
      name: Last Sync
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Keeps a copy of a Secret of a hub cluster, or of another namespace. It needs no
          token.
        properties:
          spec:
            description: The Secret to copy, and the copy.
            properties:
              creationPolicy:
                description: Owner (the default), Orphan, Adopt, AdoptOrphan or Merge, as on an HSMSecret.
                enum:
                - Owner
                - Orphan
                - Adopt
                - AdoptOrphan
                - Merge
                nullable: true
                type: string
              deletionPolicy:
                description: "What the deletion of the source does to the copy: Delete (the default) or Retain. An unreachable hub deletes nothing."
                enum:
                - Retain
                - Delete
                nullable: true
                type: string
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
              source:
                description: >-
                  The Secret to copy. Its data and type are copied, and never its labels or
                  annotations.
                properties:
                  kubeconfigSecretRef:
                    description: >-
                      The hub's kubeconfig. Without it the source is in this cluster, and must name
                      this namespace in its hsm.j5t.io/replicate-to annotation.
                    nullable: true
                    properties:
                      key:
                        description: "The key that holds the kubeconfig. Default: kubeconfig."
                        nullable: true
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      namespace:
                        description: If given, it must be this resource's own namespace.
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: Its namespace.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                - namespace
                type: object
              target:
                description: The copy, in this namespace.
                nullable: true
                properties:
                  name:
                    description: "Its name. Default: the source's."
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                type: object
            required:
            - source
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator last observed. It is written only when it changes.
            nullable: true
            properties:
              conditions:
                description: >-
                  Ready is true while the copy follows its source. Otherwise it says why, and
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
              lastSyncTime:
                description: When the copy was last written.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              secretRef:
                description: The copy.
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
            type: object
        required:
        - spec
        title: SecretReplica
        type: object
    served: true
    storage: true
    subresources:
      status: {}
