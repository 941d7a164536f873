"""Launches, finds and ends local clusters."""

import os
import shutil
import sys
from dataclasses import replace

import yaml

from nighttrain.cluster import machine
from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.layout import place_work
from nighttrain.cluster.lease import Lease
from nighttrain.cluster.loopback import free_ports, loopback_interface, proxy_exemption
from nighttrain.cluster.model import ROLES
from nighttrain.cluster.plan import ClusterPlan, ClusterRequest
from nighttrain.cluster.processes import MARKER, marked_processes
from nighttrain.cluster.providers import Provider
from nighttrain.cluster.providers.local import fork_client
from nighttrain.cluster.providers.local.autoscaling import autoscaling_config
from nighttrain.cluster.providers.local.packages import environment_with
from nighttrain.cluster.providers.local.rehearsal import rehearse
from nighttrain.cluster.providers.local.state import HEAD, LocalCluster, LocalConfig
from nighttrain.cluster.providers.readiness import wait_for_nodes
from nighttrain.cluster.ray_versions import FOR_A_REHEARSAL, FOR_JOBS, can_fork_workers, try_ray
from nighttrain.errors import InfrastructureError

# The user's values for these would point our nodes at their cluster, or their Prefect server.
NOT_INHERITED = ("RAY_ADDRESS", "RAY_API_SERVER", "RAY_AUTH", "RAY_REDIS", "RAY_JOB", "PREFECT_", "CUDA_VISIBLE")

TUNING = {
    "AUTOSCALER_UPDATE_INTERVAL_S": "2",
    "RAY_DATA_MIN_GAP_BETWEEN_AUTOSCALING_REQUESTS": "2",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
    "RAY_raylet_report_resources_period_milliseconds": "250",
    # Nothing scrapes or shows these here, and each costs a share of the few cores that all nodes run on.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    "METRICS_RECORD_INTERVAL_S": "600",
    "RAY_io_context_event_loop_lag_collection_interval_ms": "-1",
    "RAY_debug_dump_period_milliseconds": "60000",
    # Timers that each of the nodes would run several times a second.
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "RAY_local_fs_monitor_interval_ms": "2000",
    "RAY_memory_monitor_refresh_ms": "1000",
    "RAY_raylet_check_gc_period_milliseconds": "1000",
    "RAY_kill_idle_workers_interval_ms": "1000",
}


def plan_rehearsal(request: ClusterRequest) -> ClusterPlan:
    settings, needs, file = request.settings, request.needs, request.read_file()
    shape, gpus = request.wanted_of(file), 0 if settings.logical_gpus else len(machine.gpu_ids())
    if needs.has_links and not gpus:  # the trainers will share one node
        needs = replace(needs, roles=ROLES)
    layout = rehearse(
        shape,
        place_work(shape, needs, request.file_title),
        needs.trainers,
        needs.validators,
        cores=machine.cores(),
        gpus=gpus,
        data_nodes=settings.rehearsal_data_nodes,
        has_only_jobs=needs.has_only_jobs,
        trains="train" in needs.roles,
    )
    with_gpus = {group.name for group in shape.groups if group.gpus_per_node and group.role == "validate"}
    notes = [
        f"No GPU is left for {group.name}, so its work runs on CPUs."
        for group in layout.groups
        if group.name in with_gpus and not group.gpus_per_node
    ]
    python, installed = environment_with(request.packages)
    notes += try_ray((*FOR_A_REHEARSAL, *FOR_JOBS), python, installed.get("ray"))
    return ClusterPlan(
        settings,
        layout,
        file,
        python=python,
        installed=installed,
        may_preload=can_fork_workers(installed.get("ray") or machine.package_version("ray")),
        is_on_this_machine=True,
        notes=file.notes + notes,
    )


def launch(lease: Lease, plan: ClusterPlan, timeout_s: float) -> JobsApi:
    cluster, layout = LocalCluster(lease.cluster_id), plan.layout
    gcs_port, dashboard_port, *metric_ports = free_ports(4)
    config = LocalConfig(
        layout=layout,
        owner=lease.owner,
        expires_at=lease.expires_at,
        gcs_port=gcs_port,
        dashboard_port=dashboard_port,
        gpu_ids=[] if layout.emulated else machine.gpu_ids(),
        python=plan.python,
        ray_folder=cluster.new_ray_folder(),
        # Neither macOS's libraries nor CUDA survive a fork.
        forks=plan.may_preload and sys.platform == "linux" and not shutil.which("nvidia-smi"),
    )
    cluster.create()
    cluster.write("config.json", config.model_dump_json())
    config.ray_folder.mkdir(mode=0o700)
    cluster.autoscaling_file.write_text(yaml.safe_dump(autoscaling_config(cluster.id, layout)))
    head = cluster.start_node(HEAD, HEAD, _environment(cluster, *metric_ports))

    def raise_if_ended() -> None:
        if head.returncode is not None:
            output = cluster.log_of(HEAD).strip()[-1500:]
            raise InfrastructureError(f"the Ray head ended as it started:\n{output}")

    wait_for_nodes(api := _api(cluster), layout, timeout_s, raise_if_ended)
    return api


def connect(lease: Lease, timeout_s: float) -> JobsApi | None:
    try:
        api = _api(LocalCluster(lease.cluster_id))
        with api.within(timeout_s):
            return api if api.live_nodes() else None
    except (InfrastructureError, FileNotFoundError):
        return None


def terminate(lease: Lease) -> None:
    LocalCluster(lease.cluster_id).destroy()


def list_nodes(lease: Lease) -> list[str]:
    processes = marked_processes(LocalCluster(lease.cluster_id).marker())
    markers = {(process.as_dict(["environ"])["environ"] or {}).get(MARKER) for process in processes}
    return sorted(marker.split("/")[1] for marker in markers if marker)


def _api(cluster: LocalCluster) -> JobsApi:
    config = cluster.config()
    api = cluster.api_at(config.dashboard_port, config.python)
    api.has_our_code, api.launcher = True, [fork_client.__file__] if config.forks else []
    return api


def _environment(cluster: LocalCluster, autoscaler_port: int, dashboard_port: int) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
    return {
        **TUNING,
        **inherited,
        **proxy_exemption(),
        "TMPDIR": str(cluster.config().ray_folder),  # so that what a killed process leaves goes with the cluster
        fork_client.SOCKET_VARIABLE: str(cluster.config().fork_server_address),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(cluster.token_file),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # whatever its name says, this makes Ray bind to loopback
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_enable_autoscaler_v2": "1",
        "AUTOSCALER_METRIC_PORT": str(autoscaler_port),
        "DASHBOARD_METRIC_PORT": str(dashboard_port),
        "GLOO_SOCKET_IFNAME": loopback_interface(),
        "NCCL_SOCKET_IFNAME": loopback_interface(),
        "SPT_NOENV": "1",  # or Ray's process titles would overwrite the marker
    }


LOCAL = Provider(
    plan_rehearsal,
    launch,
    connect,
    terminate,
    list_nodes,
    shared_hardware=lambda _: "this machine",
    rehearses=True,
    installs_ray=True,
)
