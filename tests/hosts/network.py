"""Separate hosts on one machine, on a bridge that leads nowhere.

Each has its own network, name, processes and copy of the disk, in which whatever could stop a machine is replaced.
"""

import contextlib
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.commands import wait_until

NET = "198.18.0"
HERE = f"{NET}.1"
STOPPERS = "shutdown poweroff reboot halt systemctl telinit"

DISARM = f"""
for name in {STOPPERS}; do
  for folder in /bin /sbin /usr/bin /usr/sbin /usr/local/bin /usr/local/sbin; do
    rm -f $folder/$name
    printf '#!/bin/sh\\necho %s "$@" >>/tmp/stoppers\\n' $name >$folder/$name; chmod 755 $folder/$name
  done
done
rm -f /etc/hosts /etc/resolv.conf
printf '127.0.0.1 localhost\\n%s %s\\n' "$LISTED_AS" "$NAME" >/etc/hosts
echo 'nameserver 127.0.0.1' >/etc/resolv.conf
"""
BOOT = """
set -eu
mount -t overlay overlay -o "lowerdir=/,upperdir=$DISK/changes,workdir=$DISK/work" "$DISK/root"
cd "$DISK/root"
mount -t proc proc proc
mount -t tmpfs dev dev
for device in null zero full random urandom tty; do touch dev/$device; mount --bind /dev/$device dev/$device; done
mkdir dev/shm dev/pts; ln -s /proc/self/fd dev/fd; ln -s pts/ptmx dev/ptmx
for stream in 0:stdin 1:stdout 2:stderr; do ln -s fd/${stream%:*} dev/${stream#*:}; done
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
mount -t tmpfs -o size=2g shm dev/shm
mount -t tmpfs run run
mkdir "$DISK/tmp"; chmod 1777 "$DISK/tmp"; mount --bind "$DISK/tmp" tmp
mkdir -p .$SITE_PACKAGES; mount --bind -o ro "$SITE_PACKAGES" .$SITE_PACKAGES
chroot . bash -euc "$DISARM"
until ip link show eth0 >/dev/null 2>&1; do sleep 0.05; done
hostname "$NAME"; ip link set lo up; ip addr add "$ADDRESS/24" dev eth0; ip link set eth0 up
exec chroot . bash -c "$SCRIPT"
"""


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def why_not():
    """Empty if hosts can be made here."""
    with tempfile.TemporaryDirectory() as folder:
        script = (
            f"cd {folder} && mkdir a b c && mount -t overlay overlay -o lowerdir=/,upperdir=a,workdir=b c"
            " && ip link add lan type bridge && ip link add x type veth peer name y"
        )
        tried = subprocess.run(f"unshare --net --mount sh -c '{script}'", shell=True, capture_output=True, text=True)
    return tried.returncode and f"needs root, namespaces, overlayfs and iproute2: {tried.stderr.strip()}"


@dataclass
class Host:
    name: str
    address: str
    disk: Path
    process: subprocess.Popen

    @property
    def link(self):
        return f"host{self.address.rpartition('.')[2]}"

    @property
    def log(self):
        return (self.disk / "log").read_text(errors="replace")

    @contextlib.contextmanager
    def cut_off(self):
        ip("link", "set", self.link, "down")
        try:
            yield
        finally:
            ip("link", "set", self.link, "up")

    @contextlib.contextmanager
    def unable_to_reach(self, address):
        inside = ["nsenter", "--target", str(self.process.pid), "--net", "ip", "route"]
        subprocess.run([*inside, "add", "blackhole", address], check=True)
        try:
            yield
        finally:
            subprocess.run([*inside, "del", "blackhole", address], check=True)

    def destroy(self):
        if self.process.returncode is None:
            # Its network can outlive it, and would go on answering for its address.
            subprocess.run(["ip", "link", "del", self.link], capture_output=True)
        self.process.kill()  # which ends its first process, and with that all others
        self.process.wait()


class Network:
    def __init__(self, folder):
        self.folder, self.hosts = folder, []

    def boot(self, name, address, script, listed_as="127.0.1.1", env=()):
        """By default its own name is listed as Debian and Ubuntu list it."""
        disk = self.folder / f"{len(self.hosts)}-{name}"
        for part in ("changes", "work", "root"):
            (disk / part).mkdir(parents=True)
        variables = {"DISK": str(disk), "NAME": name, "ADDRESS": address, "LISTED_AS": listed_as, "SCRIPT": script}
        variables |= {"DISARM": DISARM, "SITE_PACKAGES": sysconfig.get_path("purelib")}
        variables |= {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "AWS_EC2_METADATA_DISABLED": "true", **dict(env)}
        namespaces = ["--net", "--uts", "--mount", "--ipc", "--pid", "--fork", "--kill-child"]
        with (disk / "log").open("w") as log:
            command = ["setpriv", "--pdeathsig", "KILL", "unshare", *namespaces, "bash", "-c", BOOT]
            process = subprocess.Popen(command, env=variables, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
        self.hosts.append(host := Host(name, address, disk, process))
        ours = Path("/proc/self/ns/net").readlink()
        wait_until(lambda: Path(f"/proc/{process.pid}/ns/net").readlink() != ours, "its own network", 30, 0.02)
        ip("link", "add", host.link, "type", "veth", "peer", "name", "eth0", "netns", str(process.pid))
        ip("link", "set", host.link, "master", "lan", "up")
        return host


@contextlib.contextmanager
def private_network(folder):
    interfaces = subprocess.run(["ip", "-brief", "link", "show", "up"], capture_output=True, text=True, check=True)
    if [line.split()[0] for line in interfaces.stdout.splitlines()] != ["lo"]:
        pytest.fail("These tests need a network that leads nowhere. Run: make test-hosts")
    network = Network(folder)
    ip("link", "add", "lan", "address", "02:00:00:00:00:01", "type", "bridge")
    try:
        ip("addr", "add", f"{HERE}/24", "dev", "lan")
        ip("link", "set", "lan", "up")
        yield network
    finally:
        for host in network.hosts:
            host.destroy()
        ip("link", "del", "lan")


def plain_environment():
    """A script that gives a host /opt/env, with this environment's packages except nighttrain and Prefect."""
    python, packages = shlex.quote(str(Path(sys.executable).resolve())), shlex.quote(sysconfig.get_path("purelib"))
    return f"""
{python} -m venv --without-pip /opt/env
for entry in {packages}/*; do
  case ${{entry##*/}} in *nighttrain* | prefect*) ;; *) ln -s "$entry" /opt/env/lib/python*/site-packages/ ;; esac
done
"""
