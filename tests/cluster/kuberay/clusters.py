"""The RayClusters that the tests ask for."""


def template(gpus=0, cpu="1", memory="2Gi", container=(), **pod):
    limits = {"cpu": cpu, "memory": memory} | ({"nvidia.com/gpu": gpus} if gpus else {})
    ray = {"name": "ray", "image": "team/ray:7", "resources": {"limits": limits}, **dict(container)}
    return {"spec": {"containers": [ray], **pod}}


def group(name, least=1, most=None, spec=(), **pod):
    counts = {"replicas": least, "minReplicas": least, "maxReplicas": most or least}
    return {"groupName": name, **counts, "template": template(**pod), **dict(spec)}


def ray_cluster(*groups, head=(), metadata=(), **spec):
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": "theirs", **dict(metadata)},
        "spec": {"headGroupSpec": {"template": template(), **dict(head)}, "workerGroupSpecs": list(groups), **spec},
    }


def small(**trainers):
    return ray_cluster(group("trainers", **{"gpus": 2} | trainers), group("data", cpu="2"))
