from nighttrain.cluster.providers.aws.settings import AwsSettings
from nighttrain.cluster.providers.kuberay.settings import KubeRaySettings
from nighttrain.cluster.settings import ClusterSettings
from nighttrain.common.settings import Settings


class ClusterSections(Settings):
    """The section `cluster`, and under its name that of each provider which has one."""

    cluster: ClusterSettings = ClusterSettings()
    aws: AwsSettings = AwsSettings()
    kuberay: KubeRaySettings = KubeRaySettings()
