"""Reads the cluster files that people already have: Anyscale compute configs and Ray cluster launcher files."""

from nighttrain.cluster.files.instance_types import InstanceType
from nighttrain.cluster.files.model import ClusterFile, FileGroup, FileHead
from nighttrain.cluster.files.read import read_cluster_file, refuse_unknown_resources

__all__ = ["ClusterFile", "FileGroup", "FileHead", "InstanceType", "read_cluster_file", "refuse_unknown_resources"]
