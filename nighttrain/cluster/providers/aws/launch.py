"""A launch, step by step: Ray's launcher starts the head, and the head's autoscaler starts the workers."""

import json
import re
import sys
import time
from pathlib import Path

from nighttrain.cluster.jobs.api import JobsApi
from nighttrain.cluster.lease import Lease
from nighttrain.cluster.plan import ClusterPlan
from nighttrain.cluster.providers.aws import head, ray_logs
from nighttrain.cluster.providers.aws.diagnosis import Diagnosis, why_ended
from nighttrain.cluster.providers.aws.ec2 import (
    CLUSTER_TAG,
    Instance,
    aws_errors,
    client,
    ended_by_ec2,
    instances,
    running_head,
)
from nighttrain.cluster.providers.aws.errors import mask_node_configs, redacting
from nighttrain.cluster.providers.aws.launcher_config import launcher_config
from nighttrain.cluster.providers.aws.planning import launchable_node_types
from nighttrain.cluster.providers.aws.settings import AwsSettings
from nighttrain.cluster.providers.aws.state import AwsCluster, SshAccess
from nighttrain.cluster.providers.readiness import missing_nodes
from nighttrain.common.home import home
from nighttrain.common.redaction import keep_secret, redact
from nighttrain.errors import InfrastructureError, NighttrainError

POLL_S = 1.0
DIAGNOSIS_S = 15.0


class Launch:
    def __init__(self, lease: Lease, plan: ClusterPlan, timeout_s: float) -> None:
        assert plan.file, "only an attached cluster has no file"
        self._lease, self._plan, self._file = lease, plan, plan.file
        self._aws: AwsSettings = plan.options
        self._timeout_s, self._deadline = round(timeout_s), time.monotonic() + timeout_s
        self._state = AwsCluster(lease.cluster_id)
        self._ec2 = client("ec2", lease.place["region"])
        self._diagnosis = Diagnosis(plan.layout, self._aws.capacity_wait_s)

    def run(self) -> JobsApi:
        with redacting(self._file):
            api = head.open_tunnel(self._state, self._start_head(self._prepare()))
            self._await_workers(api)
            return api

    def _prepare(self) -> Path:
        aws, layout, state = self._aws, self._plan.layout, self._state
        state.create()
        for word in re.findall(r"[\w+-]{12,}", " ".join(aws.setup_commands)):
            if re.search(r"\d", word):  # perhaps a token, which a command that fails would print
                keep_secret(word)
        nodes = launchable_node_types(self._ec2, aws, self._file, layout)
        titles = {node.name: node.title for node in nodes}
        state.save(SshAccess(**aws.model_dump(include={"connect", "ssh_user", "ssh_proxy_command"}), titles=titles))
        config = launcher_config(self._lease, self._plan, self._file, nodes)
        return state.write("launcher.json", json.dumps(config, indent=2, default=str))

    def _start_head(self, config: Path) -> Instance:
        command = [sys.executable, "-m", "nighttrain.cluster.providers.aws.ray_up", str(config)]
        launcher, is_permitted = self._state.supervise("launcher", command, "once"), False
        while True:
            status, log = launcher.returncode, self._state.log_of("launcher")
            if ray_logs.has_head(log) and not is_permitted:
                is_permitted = self._try_permissions()
            if status is not None:
                break
            if self._is_late():
                raise self._failure(f"the head was not up within {self._timeout_s} s{self._ssh_advice(log)}", log)
            time.sleep(POLL_S)
        if status == 0 and (instance := running_head(self._ec2, self._lease)):
            return instance
        if reason := why_ended(ended_by_ec2(self._ec2, self._lease), is_head=True):
            raise self._failure(f"the head did not stay up{reason}", log)
        if error := ray_logs.head_error(log):
            raise error.to_exception("launch the head")
        raise self._failure(f"the head could not be set up{self._ssh_advice(log)}", log)

    def _try_permissions(self) -> bool:
        """EC2 can judge these two only once there is an instance. Returns whether it has."""
        harmless = ("DryRunOperation", "InvalidInstanceID.NotFound")
        try:
            for instance in instances(self._ec2, self._lease)[:1]:
                # It is better to strand a head than a whole cluster.
                with aws_errors("terminate the head in a dry run, so no workers are launched", harmless=harmless):
                    self._ec2.terminate_instances(InstanceIds=[instance.id], DryRun=True)
                with aws_errors("tag the head", harmless=harmless):
                    tag = {"Key": CLUSTER_TAG, "Value": self._lease.cluster_id}
                    self._ec2.create_tags(Resources=[instance.id], Tags=[tag], DryRun=True)
                return True
        except InfrastructureError:
            pass  # an outage is no answer
        return False

    def _ssh_advice(self, log: str) -> str:
        if not ray_logs.is_waiting_for_ssh(log):
            return ""
        aws = self._aws
        return (
            f": SSH as {aws.ssh_user} to its {aws.connect} address never worked. Check aws.connect, aws.ssh_user, "
            "and that aws.security_groups admit this machine to port 22"
        )

    def _await_workers(self, api: JobsApi) -> None:
        next_diagnosis = time.monotonic() + DIAGNOSIS_S
        while missing := missing_nodes(api, self._plan.layout):
            if (is_late := self._is_late()) or time.monotonic() > next_diagnosis:
                self._diagnose(is_late)
                next_diagnosis = time.monotonic() + DIAGNOSIS_S
            if is_late:
                log = head.output_of(self._state, ray_logs.SHOW_LOG) or self._state.log_of("tunnel")
                raise self._failure(f"the cluster was not up within {self._timeout_s} s: {missing}", log)
            time.sleep(POLL_S)

    def _diagnose(self, is_late: bool) -> None:
        try:
            alive = [one for one in instances(self._ec2, self._lease) if one.state in ("pending", "running")]
            ended = ended_by_ec2(self._ec2, self._lease)
        except InfrastructureError:
            return
        log = head.output_of(self._state, ray_logs.SHOW_FAILURES)
        self._diagnosis.raise_if_hopeless(alive, ended, log, is_late)
        if node := self._diagnosis.broken_node(alive, log):
            raise self._failure(f"{node} could not be set up", head.output_of(self._state, ray_logs.SHOW_LOG))

    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def _failure(self, what: str, log: str) -> NighttrainError:
        """Teardown removes the cluster's folder and the head, so the log is kept with the run's."""
        kept = home() / "logs" / self._lease.run_id / f"launch-{self._lease.cluster_id}.log"
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(log := redact(mask_node_configs(log, self._file)), encoding="utf-8")
        return InfrastructureError(f"{what}. The log is in {kept}, and ends:\n{ray_logs.log_tail(log)}")
