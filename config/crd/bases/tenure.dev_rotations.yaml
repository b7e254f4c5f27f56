---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: rotations.tenure.dev
spec:
  group: tenure.dev
  names:
    kind: Rotation
    listKind: RotationList
    plural: rotations
    singular: rotation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.rotations
      name: Rotations
      type: integer
    - jsonPath: .status.lastRotationTime
      name: Last
      type: date
    - jsonPath: .status.nextRotationTime
      name: Next
      type: string
    - jsonPath: .spec.interval
      name: Interval
      priority: 1
      type: string
    - jsonPath: .spec.schedule
      name: Schedule
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Rotation keeps the Secret of the same name filled with a fresh random value under the key
          "current", and the value before it under "previous".
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: RotationSpec says when to rotate.
            properties:
              deletionPolicy:
                default: Delete
                description: deletionPolicy says whether the Secret is deleted with
                  the Rotation, or retained.
                enum:
                - Delete
                - Retain
                type: string
              interval:
                description: interval rotates at every multiple of this duration since
                  the Rotation was created, such as 90s or 24h.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be at least 1s, in the units h, m and s, such as 90s
                    or 24h
                  rule: self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$') && duration(self)
                    >= duration('1s')
              schedule:
                description: schedule rotates on a cron schedule in CronJob's dialect,
                  such as "30 2 * * *" or "@daily".
                maxLength: 256
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: put the time zone in timeZone
                  rule: '!self.contains(''TZ='')'
                - message: use interval in place of @every
                  rule: '!self.lowerAscii().contains(''@every'')'
              suspend:
                description: suspend leaves the Secret's values as they are. If a
                  rotation was missed, one follows when it is lifted.
                type: boolean
              timeZone:
                description: timeZone is the IANA name of the schedule's time zone,
                  such as Europe/Berlin. The default is UTC.
                maxLength: 64
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: must be an IANA name, such as Europe/Berlin
                  rule: self != 'Local'
            type: object
            x-kubernetes-validations:
            - message: set either interval or schedule, and not both
              rule: has(self.interval) != has(self.schedule)
            - message: timeZone applies only to schedule; remove it, or use schedule
                in place of interval
              rule: '!has(self.timeZone) || has(self.schedule)'
          status:
            description: RotationStatus says what has been done.
            properties:
              conditions:
                description: conditions has Ready, which is True while the Secret
                  is filled and is being rotated.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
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
              lastRotationTime:
                description: lastRotationTime is when the Secret got its current value.
                format: date-time
                type: string
              nextRotationTime:
                description: nextRotationTime is when the next rotation is due. It
                  is absent while the Rotation is not Ready.
                format: date-time
                type: string
              rotations:
                description: rotations counts the values that the Secret has been
                  given.
                format: int64
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
