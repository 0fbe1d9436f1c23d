# Generated from src/api by `UPDATE_CRDS=1 cargo test --lib install`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/name: readygate
  name: balancers.readygate.io
spec:
  group: readygate.io
  names:
    kind: Balancer
    plural: balancers
    singular: balancer
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for BalancerSpec via `CustomResource`
        properties:
          spec:
            description: A load balancer that readygate may call. Exactly one kind is set.
            properties:
              allow:
                default: []
                description: >-
                  Who may use which pools. With no matching entry a Service gets nothing from
                  this Balancer.
                items:
                  description: Lets the matching namespaces use the matching pools.
                  properties:
                    namespaces:
                      description: Globs, with * and ?.
                      items:
                        type: string
                      type: array
                    pools:
                      description: Globs, in which {namespace} stands for the Service's namespace.
                      items:
                        type: string
                      type: array
                  required:
                  - namespaces
                  - pools
                  type: object
                type: array
              aws:
                description: AWS target groups.
                nullable: true
                properties:
                  endpoint:
                    description: Replaces the Elastic Load Balancing endpoint.
                    nullable: true
                    type: string
                  externalId:
                    description: The external ID that the role asks for.
                    nullable: true
                    type: string
                  region:
                    description: The target groups' region.
                    type: string
                  roleArn:
                    description: A role to assume for every call.
                    nullable: true
                    type: string
                required:
                - region
                type: object
              envoy:
                description: Envoy, through its admin interface.
                nullable: true
                properties:
                  secretRef:
                    description: "A Secret in readygate's namespace: token, or username and password; ca.crt."
                    nullable: true
                    properties:
                      name:
                        description: The Secret's name.
                        type: string
                    required:
                    - name
                    type: object
                  urls:
                    description: One URL an instance. With dns+ in front, every address of the name.
                    items:
                      type: string
                    type: array
                required:
                - urls
                type: object
              gcp:
                description: Google Cloud network endpoint groups.
                nullable: true
                properties:
                  auth:
                    description: None sends no credentials, for a local endpoint.
                    enum:
                    - None
                    - null
                    nullable: true
                    type: string
                  endpoint:
                    description: Replaces https://compute.googleapis.com.
                    nullable: true
                    type: string
                  project:
                    description: The groups' project.
                    type: string
                required:
                - project
                type: object
              haproxy:
                description: HAProxy, through its Runtime API.
                nullable: true
                properties:
                  addresses:
                    description: HOST:PORT of each Runtime API. With dns+ in front, every address of the name.
                    items:
                      type: string
                    type: array
                  serverOptions:
                    description: "Options for `add server`. Default: check."
                    nullable: true
                    type: string
                required:
                - addresses
                type: object
              http:
                description: Any other balancer, through an adapter. Each URL has {pool} in it.
                nullable: true
                properties:
                  secretRef:
                    description: "A Secret in readygate's namespace: token, or username and password; ca.crt."
                    nullable: true
                    properties:
                      name:
                        description: The Secret's name.
                        type: string
                    required:
                    - name
                    type: object
                  urls:
                    description: One URL an instance. With dns+ in front, every address of the name.
                    items:
                      type: string
                    type: array
                required:
                - urls
                type: object
              minInstances:
                description: "How many instances suffice while the others do not answer. Default: all."
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              mode:
                default: Observe
                description: Whether readygate puts the pods into the pools itself.
                enum:
                - Observe
                - Register
                type: string
              pollInterval:
                description: >-
                  How often a pool is read while a pod waits. Default 100ms, and 1s for aws and
                  gcp.
                nullable: true
                type: string
              traefik:
                description: Traefik, through its API.
                nullable: true
                properties:
                  secretRef:
                    description: "A Secret in readygate's namespace: token, or username and password; ca.crt."
                    nullable: true
                    properties:
                      name:
                        description: The Secret's name.
                        type: string
                    required:
                    - name
                    type: object
                  urls:
                    description: One URL an instance. With dns+ in front, every address of the name.
                    items:
                      type: string
                    type: array
                required:
                - urls
                type: object
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                description: Reachable names each failing instance and its error.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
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
              kind:
                description: The balancer's kind, for display.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Balancer
        type: object
    served: true
    storage: true
    subresources:
      status: {}
