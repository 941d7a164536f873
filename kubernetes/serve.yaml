# Runs `nighttrain serve` in the cluster. docs/kubernetes.md says how to set the image and make the ConfigMap.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: nighttrain-home
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nighttrain
spec:
  replicas: 1
  strategy:
    type: Recreate  # Prefect's database takes one server at a time
  selector:
    matchLabels:
      app.kubernetes.io/name: nighttrain
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nighttrain
      annotations:  # an eviction would end the night's run
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        karpenter.sh/do-not-disrupt: "true"
    spec:
      serviceAccountName: nighttrain
      terminationGracePeriodSeconds: 180  # for a run to tear its cluster down
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch  # or each start would open private files to the group
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: nighttrain
          image: registry.example.com/nighttrain:latest
          # The UI listens on the pod's loopback only. Reach it with `kubectl port-forward deployment/nighttrain 4200`.
          args: [nighttrain, serve, --config, /etc/nighttrain/nighttrain.yaml]
          env:
            - name: NIGHTTRAIN_HOME
              value: /var/lib/nighttrain/home
          envFrom:
            - secretRef:  # such as the keys to your storage
                name: nighttrain-env
                optional: true
          resources:
            requests:
              cpu: "1"
              memory: 4Gi
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: home
              mountPath: /var/lib/nighttrain
            - name: settings
              mountPath: /etc/nighttrain
      volumes:
        - name: home
          persistentVolumeClaim:
            claimName: nighttrain-home
        - name: settings
          configMap:
            name: nighttrain
