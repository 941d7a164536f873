"""Clusters on Kubernetes, which the KubeRay operator makes from a RayCluster."""
