"""Which path NCCL took between two GPUs. It has no call that says so, but its log does."""

import os
import re
import socket
import sys
import tempfile
from functools import cache
from pathlib import Path

UNKNOWN = "unknown"


class NcclLog:
    """Sends NCCL's log to a file with no name. NCCL reads these variables once in a process, at its first message."""

    def __init__(self) -> None:
        self._users_level = os.environ.get("NCCL_DEBUG", "").upper()
        self._users_file = os.environ.get("NCCL_DEBUG_FILE")
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (NCCL writes to it until the process ends)
        self._path = Path(f"/proc/self/fd/{self._file.fileno()}")
        self._passed_on = 0
        subsystems = os.environ.get("NCCL_DEBUG_SUBSYS", "BOOTSTRAP,ENV")
        os.environ["NCCL_DEBUG_FILE"] = str(self._path)
        if self._users_level != "TRACE":
            os.environ["NCCL_DEBUG"] = "INFO"
        if not subsystems.startswith("^"):  # which lists those to leave out
            os.environ["NCCL_DEBUG_SUBSYS"] = f"{subsystems},INIT,GRAPH"

    def read(self) -> str:
        return self._path.read_text(errors="replace")

    def pass_on(self) -> None:
        """NCCL's new warnings, or all that is new if the user asked for that, go to the user's file or to stderr."""
        lines = self.read().splitlines(keepends=True)
        new, self._passed_on = lines[self._passed_on :], len(lines)
        if self._users_level not in ("INFO", "TRACE"):
            new = [line for line in new if " NCCL WARN " in line]
        if self._users_file:
            name = self._users_file.replace("%h", socket.gethostname().partition(".")[0])
            try:
                with Path(name.replace("%p", str(os.getpid()))).open("a") as file:
                    file.writelines(new)
                return
            except OSError as error:
                new.insert(0, f"NCCL_DEBUG_FILE cannot be written: {error}\n")
        sys.stderr.writelines(new)


process_log = cache(NcclLog)


def path_taken(log: str, earlier: str = "") -> str:
    """From one communicator's log. A process describes its network only once, which may have been `earlier`."""
    routes = re.findall(r" -> \d+\[\w+\] (?:\[\w+\] )?via ((?:P2P|SHM|NET)/.*)", log)
    return " and ".join(sorted({_name(route.strip().split("/"), log, earlier) for route in routes})) or UNKNOWN


def _name(route: list[str], log: str, earlier: str) -> str:
    if route[0] == "SHM":
        return "PCIe through host memory"
    if route[0] == "NET":
        network = _network(route[1], earlier + log)
        return f"{network} with GPUDirect" if any(part.startswith("GDRDMA") for part in route) else network
    # "P2P" is direct access over any wire. The rings that NCCL found say which.
    wire = re.search(r"Pattern \d+, .* type (\w+)/", log)
    if route[1] == "MNNVL" or (wire and wire[1] in ("NVL", "NVB")):
        return "NVLink"
    return "PCIe" if wire and wire[1] in ("PIX", "PXB", "PHB", "SYS") else "NVLink or PCIe"


def _network(plugin: str, log: str) -> str:
    if plugin == "Socket":
        return "sockets"
    if plugin.startswith("IB"):
        return "RoCE" if re.search(r"NET/IB : Using.*/RoCE", log) else "InfiniBand"
    provider = re.search(r"NET/OFI Selected [Pp]rovider is (\w+)", log)
    if provider and ("Libfabric" in plugin or plugin == "OFI"):
        return "EFA" if provider[1] == "efa" else f"libfabric over {provider[1]}"
    return plugin
