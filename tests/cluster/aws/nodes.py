"""The far side of the stand-in ssh: what was sent to the nodes, and a stand-in for each head's autoscaler."""

import json
import shlex
import shutil
import sys
import threading
import time
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.cluster.aws.cloud import REGION


def wait_for(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


class Nodes:
    def __init__(self, folder, cloud):
        self.folder, self.cloud = folder, cloud
        self.ec2 = boto3.client("ec2", REGION, endpoint_url=cloud.endpoint, config=Config(retries={"max_attempts": 0}))
        self.never_join = set()
        """Node types whose instances start, and go no further."""
        self.closing = threading.Event()
        self.in_a_round = threading.Lock()
        (folder / "bin").mkdir(parents=True)
        (folder / "calls").touch()
        self.behave()
        stand_in = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("stand_in.py"))])
        for program in ("ssh", "rsync"):
            (folder / "bin" / program).write_text(f'#!/bin/sh\nexec {stand_in} {program} "$@"\n')
            (folder / "bin" / program).chmod(0o755)

    def behave(self, on=None, status=0, output="", hangs=False):
        """From now on, a call whose command line holds `on` does this. With no arguments, all calls succeed."""
        rule = {"on": on, "status": status, "output": output, "hangs": hangs}
        _replace(self.folder / "rules", json.dumps([rule] if on else []))

    def calls(self, containing=""):
        lines = (self.folder / "calls").read_text().split("\n")[:-1]
        return [call for call in map(json.loads, lines) if containing in call["line"]]

    def home_of(self, instance):
        return self.folder / instance["PrivateIpAddress"]

    def config_on(self, head):
        return json.loads((self.home_of(head) / "ray_bootstrap_config.yaml").read_text())

    def launch(self, config, name, kind):
        """As Ray's node provider does."""
        request = dict(config["available_node_types"][name]["node_config"])
        tags = {"ray-cluster-name": config["cluster_name"], "ray-node-type": kind, "ray-user-node-type": name}
        tags["ray-node-status"] = "uninitialized" if name in self.never_join else "up-to-date"
        of_instance, *others = request["TagSpecifications"]
        of_instance = of_instance | {"Tags": of_instance["Tags"] + [{"Key": k, "Value": v} for k, v in tags.items()]}
        request |= {"SubnetId": request.pop("SubnetIds")[0], "TagSpecifications": [of_instance, *others]}
        return self.ec2.run_instances(MinCount=1, MaxCount=1, **request)["Instances"][0]

    def start_head(self, config_file):
        """In place of Ray's launcher, which takes many seconds."""
        config = json.loads(config_file.read_text())
        head = self.launch(config, config["head_node_type"], "head")
        (self.home_of(head) / ".ray").mkdir(parents=True, exist_ok=True)
        shutil.copy(config_file.with_name("token"), self.home_of(head) / ".ray/auth_token")
        shutil.copy(config_file, self.home_of(head) / "ray_bootstrap_config.yaml")

    def autoscale(self):
        """Keeps each group at its minimum, for every head that is alive and has been connected to."""
        while not self.closing.wait(0.1):
            if not (connected := {call["address"] for call in self.calls(" -L ")}):
                continue
            with self.in_a_round:
                alive = list(self.cloud.alive().values())
                for head in alive:
                    if head["Tags"].get("ray-node-type") == "head" and head["PrivateIpAddress"] in connected:
                        self._reconcile(head, alive)

    def _reconcile(self, head, alive):
        config, joined = self.config_on(head), [{"state": "ALIVE", "is_head_node": True, "labels": {}}]
        ours = [one["Tags"] for one in alive if one["Tags"].get("ray-cluster-name") == config["cluster_name"]]
        for name, node_type in config["available_node_types"].items():
            count = sum(tags["ray-user-node-type"] == name and tags["ray-node-type"] == "worker" for tags in ours)
            if name not in self.never_join:
                joined += [{"state": "ALIVE", "is_head_node": False, "labels": node_type.get("labels")}] * count
            if count < node_type["min_workers"]:
                try:
                    self.launch(config, name, "worker")
                except ClientError as error:
                    reason = "Node Launch Exception ({Code}): {Message}".format(**error.response["Error"])
                    self.log(head, f"Failed to launch 1 nodes of type {name}: {reason}")
        _replace(self.home_of(head) / "nodes.json", json.dumps(joined))

    def log(self, head, line):
        self.home_of(head).mkdir(exist_ok=True)
        with (self.home_of(head) / "monitor.log").open("a") as log:
            print(line, file=log)


def _replace(file, text):
    file.with_suffix(".new").write_text(text)
    file.with_suffix(".new").replace(file)
