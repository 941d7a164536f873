"""`nighttrain cluster`: cluster files, and the clusters that runs have launched."""

import json
from typing import Annotated, Any

import typer

from nighttrain.cli.history import settings_of
from nighttrain.cli.options import AsJson, Config
from nighttrain.cli.output import echo
from nighttrain.errors import InfrastructureError, NighttrainError

UNNAMED = "no instance type"

app = typer.Typer(help="Inspect a cluster file, or list and clean up the clusters of your runs.", no_args_is_help=True)


@app.command()
def show(
    file: Annotated[str, typer.Argument(help="A cluster file, or the name of a built-in one.", show_default=False)],
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Show the node groups in a cluster file, and the role that each would have."""
    from nighttrain.cluster.files import read_cluster_file
    from nighttrain.configs.preset import cluster_path

    cluster = read_cluster_file(cluster_path(file), settings_of(None, config, None).cluster.instance_types)
    if as_json:
        shown = {
            "format": cluster.format,
            "head": cluster.head.model_dump(exclude={"node_config"}, exclude_defaults=True),
            "groups": [
                group.facts() | group.model_dump(include={"memory_bytes"}, exclude_none=True)
                for group in cluster.groups
            ],
            "ignored_keys": cluster.ignored_keys,
            "notes": cluster.notes,
        }
        echo(json.dumps(shown, indent=2))
        return
    lines = [
        f"{group.name} ({group.role}): {group.instance_type or UNNAMED}, {group.describe()}" for group in cluster.groups
    ]
    ignored = [f"Ignored: {', '.join(cluster.ignored_keys)}"] if cluster.ignored_keys else []
    echo("\n".join([f"head: {cluster.head.instance_type or UNNAMED}", *lines, *cluster.notes, *ignored]))


@app.command("list")
def list_clusters(as_json: AsJson = False, config: Config = None) -> None:
    """List the clusters that runs of this installation are using."""
    from nighttrain.cluster.lease import cluster_leases
    from nighttrain.cluster.providers import provider_named

    clusters: list[dict[str, Any]] = []
    lines = []
    for lease in cluster_leases(settings_of(None, config, None).storage.location):
        found = lease.model_dump(mode="json", include={"cluster_id", "run_id", "provider", "expires_at"})
        try:
            found["nodes"] = provider_named(lease.provider).list_nodes(lease)
        except NighttrainError as error:  # it must not hide the others
            found |= {"nodes": [], "error": str(error)}
        if found["nodes"] or "error" in found:
            clusters.append(found | {"orphaned": lease.is_orphaned()})
            state = "orphaned" if lease.is_orphaned() else f"until {found['expires_at']}"
            size, reason = ("unknown", f": {found['error']}") if "error" in found else (len(found["nodes"]), "")
            lines.append(f"{lease.cluster_id}: {size} {lease.provider} nodes of run {lease.run_id}, {state}{reason}")
    echo(json.dumps(clusters, indent=2) if as_json else "\n".join(lines) or "No clusters.")


@app.command()
def reap(config: Config = None) -> None:
    """Tear down the clusters whose run has died or whose lease has expired."""
    from nighttrain.cluster import teardown
    from nighttrain.cluster.lease import abandoned_runs
    from nighttrain.results.recovery import close_attempt

    removed, failures = teardown.reap(settings_of(None, config, None).storage.location)
    for lease in removed:
        echo(f"Removed {lease.cluster_id} of run {lease.run_id}.")
    for lease in abandoned_runs():
        close_attempt(lease.storage, lease.run_id, lease.attempt, lease.unstored)
    if failures:
        raise InfrastructureError("\n".join(failures))
    if not removed:
        echo("No cluster has been left behind.")
