import os
import subprocess
import sys
import uuid

from nighttrain.cluster.processes import MARKER, ProcessId, kill_marked, marked_processes
from tests.support.commands import wait_until

ORPHANING = "import os, time; os.fork() and os._exit(0); os.setsid(); time.sleep(120)"


def test_only_marked_processes_are_killed_and_orphans_among_them_too():
    ours, theirs = (f"{uuid.uuid4().hex}/" for _ in range(2))
    try:
        for marker in (ours, theirs):
            subprocess.run([sys.executable, "-c", ORPHANING], env=os.environ | {MARKER: f"{marker}head/"}, check=True)
        wait_until(lambda: marked_processes(ours) and marked_processes(theirs), "both to start")
        assert kill_marked(ours) == []
        assert (len(marked_processes(ours)), len(marked_processes(theirs))) == (0, 1)
    finally:
        kill_marked(theirs)


def test_a_process_without_a_marker_matches_no_prefix():
    assert marked_processes("", variable=f"UNSET_{uuid.uuid4().hex}") == []


def test_a_process_that_reuses_a_pid_is_another_process():
    me = ProcessId.of(os.getpid())
    assert me.is_alive()
    assert not me.model_copy(update={"started": me.started - 5}).is_alive()
