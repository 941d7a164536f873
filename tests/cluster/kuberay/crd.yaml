# The fields of a RayCluster that these tests use. NIGHTTRAIN_TEST_CRDS names a folder with KubeRay's own instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rayclusters.ray.io
spec:
  group: ray.io
  scope: Namespaced
  names: {kind: RayCluster, plural: rayclusters}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: &anything {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              properties:
                authOptions: &texts {type: object, additionalProperties: {type: string}}
                autoscalerOptions: *anything
                enableInTreeAutoscaling: {type: boolean}
                rayVersion: {type: string}
                suspend: {type: boolean}
                headGroupSpec:
                  type: object
                  properties:
                    <<: &group {labels: *texts, rayStartParams: *texts, resources: *texts, template: *anything}
                    serviceType: {type: string}
                workerGroupSpecs:
                  type: array
                  items:
                    type: object
                    properties:
                      <<: *group
                      groupName: {type: string}
                      maxReplicas: {type: integer}
                      minReplicas: {type: integer}
                      numOfHosts: {type: integer, default: 1}
                      replicas: {type: integer}
                      scaleStrategy: *anything
