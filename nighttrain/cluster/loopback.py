"""What keeps our local servers and their clients on loopback, and the ranks of several hosts off it."""

import os
import socket

LOOPBACK = "127.0.0.1"


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def loopback_interface() -> str:
    return next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))


def gloo_interface(address: str) -> dict[str, str]:
    """The variable that makes Gloo listen on this address, unless the user has chosen an interface.

    Gloo would take the address of the host's name, which Debian and Ubuntu list as 127.0.1.1.
    """
    import psutil  # the self-test runs without it

    having = [name for name, its in psutil.net_if_addrs().items() if any(one.address == address for one in its)]
    return {"GLOO_SOCKET_IFNAME": having[0]} if having and "GLOO_SOCKET_IFNAME" not in os.environ else {}


def proxy_exemption() -> dict[str, str]:
    """Environment variables that keep loopback traffic away from the user's proxy."""
    given = ",".join(os.environ.get(name, "") for name in ("no_proxy", "NO_PROXY")).split(",")
    hosts = [host for host in dict.fromkeys([*given, LOOPBACK, "localhost"]) if host]
    return dict.fromkeys(("no_proxy", "NO_PROXY"), "*" if "*" in hosts else ",".join(hosts))
