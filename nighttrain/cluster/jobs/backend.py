"""A Ray Train back end that leaves the process group to us, because Train's own store listens on every interface.

Train's controller imports this module, which therefore imports no torch.
"""

from ray.train.backend import Backend, BackendConfig


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL has to see a node's other GPUs to use NVLink


class NoRendezvous(BackendConfig):
    backend = None  # TorchTrainer reads this

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus
