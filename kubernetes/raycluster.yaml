# GPU pods that train, and CPU pods that come when Ray Data asks for them. Set the image with kuberay.image.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: nightly
spec:
  enableInTreeAutoscaling: true
  headGroupSpec:
    template:
      spec:
        containers:
          - name: ray-head
            resources:
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: trainers
      minReplicas: 2
      maxReplicas: 2
      template:
        spec:
          nodeSelector:
            nvidia.com/gpu.product: NVIDIA-L4
          containers:
            - name: ray-worker
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
    - groupName: data
      minReplicas: 0
      maxReplicas: 4
      template:
        spec:
          containers:
            - name: ray-worker
              resources:
                limits: {cpu: "16", memory: 32Gi}
