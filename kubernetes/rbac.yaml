# All that `cluster.provider: kuberay` needs, in one namespace: kubectl apply -n NAMESPACE -f kubernetes/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nighttrain
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nighttrain
rules:
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [create, list, delete]
  # A Job owns each cluster, so that Kubernetes deletes it on time.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, patch, delete]
  # The cluster's token, and copies of the cluster file's ConfigMaps. Neither kind can be read.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [create]
  # Pods are created only in a dry run, for which Kubernetes has no verb of its own.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events, resourcequotas]
    verbs: [list]
  # The way to Ray's Jobs API with a kubeconfig. A pod with this service account does not use it.
  - apiGroups: [""]
    resources: [services/proxy]
    verbs: [get, create, update]
  # Optional. This namespace's uid lets a laptop find a cluster that a pod has launched.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nighttrain
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nighttrain
subjects:
  - kind: ServiceAccount
    name: nighttrain
