"""Runs our commands as a user does, and watches their processes."""

import contextlib
import ipaddress
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from nighttrain.cluster.processes import MARKER
from nighttrain.record import RunRecord

BIN = Path(sys.executable).parent


def nighttrain(*arguments, cwd=None, env=None, timeout=800):
    command = [BIN / "nighttrain", *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=timeout
    )


@contextlib.contextmanager
def started(name, settings, *options, cwd, env=None):
    """`nighttrain run`, in the background. `ending` waits for it."""
    command = [BIN / "nighttrain", "run", name, "--json", *options, *sets(settings)]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = subprocess.Popen(command, cwd=cwd, env=os.environ | (env or {}), stdout=out, stderr=err)
        process.files = out, err
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def ending(process, timeout_s=800):
    """The exit status, the record, and the screen."""
    process.wait(timeout_s)
    out, err = (os.pread(file.fileno(), 1 << 26, 0).decode() for file in process.files)
    assert out, err
    assert "Traceback" not in err, err
    return process.returncode, RunRecord.model_validate_json(out), err


def sets(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def write_project(folder):
    (folder / "triggers").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("their_code.py"), folder / "theirs.py")
    shutil.copy(Path(__file__).with_name("their_loaders.py"), folder / "loaders.py")
    (folder / "helper.py").write_text(f"TRIGGERS = {str(folder / 'triggers')!r}\n")
    return folder


def wait_until(condition, what, timeout_s=240, pause_s=0.2):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {what}"
        time.sleep(pause_s)
    return found


def our_processes():
    """All that have this test session's NIGHTTRAIN_HOME, and their environments."""
    found = {}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if (environment := process.environ()).get("NIGHTTRAIN_HOME") == os.environ["NIGHTTRAIN_HOME"]:
                found[process] = environment
    return found


def cluster_processes():
    return [process for process, environment in our_processes().items() if MARKER in environment]


def is_loopback(address):
    ip = ipaddress.ip_address(address)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


@contextlib.contextmanager
def watching_sockets():
    """Yields the (address, program) of every socket that our processes listen on, and of every peer that they reach."""
    listening, peers, done = set(), set(), threading.Event()

    def watch():
        while not done.wait(0.1):  # a p2p rank can come and go within a second
            names = {process.pid: process for process in our_processes()}
            for connection in psutil.net_connections("inet"):
                with contextlib.suppress(KeyError, psutil.Error):
                    found, end = (peers, connection.raddr) if connection.raddr else (listening, connection.laddr)
                    found.add((end.ip, names[connection.pid].name()))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield listening, peers
    finally:
        done.set()
        thread.join()
