"""Reads the cluster files that people already have: those of Anyscale, Ray's cluster launcher and KubeRay."""

from nighttrain.cluster.files.instance_types import InstanceType
from nighttrain.cluster.files.model import ClusterFile, FileGroup, FileHead
from nighttrain.cluster.files.read import read_cluster_file, refuse_unknown_resources

__all__ = ["ClusterFile", "FileGroup", "FileHead", "InstanceType", "read_cluster_file", "refuse_unknown_resources"]
