# One image for Ray's nodes, for `nighttrain serve` and for a Prefect worker. PyPI's torch brings CUDA with it.
FROM python:3.11-slim

# A C compiler builds the decoder and the shared-memory transport, KubeRay's probes call wget, and workers clone by git.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc git libc6-dev tini wget \
    && rm -rf /var/lib/apt/lists/*

# Into the system's Python, since KubeRay starts Ray from a login shell, which resets PATH.
COPY . /src
RUN pip install --no-cache-dir --constraint /src/requirements.txt "/src[health,hub,kuberay,mlflow,text,wandb]" \
    && rm -rf /src

# GKE mounts the driver here. NVIDIA's container runtime, which the others use, reads the first variable.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    RAY_USAGE_STATS_ENABLED=0
RUN echo 'PATH="$PATH:/usr/local/nvidia/bin"' > /etc/profile.d/nvidia.sh \
    && useradd --uid 1000 --create-home nighttrain \
    && install --directory --owner nighttrain /project
USER 1000
WORKDIR /project

ENTRYPOINT ["tini", "--"]
CMD ["nighttrain", "serve"]
