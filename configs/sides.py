"""Plans the two sides of a comparison, and whether one cluster can serve both."""

import contextlib
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nighttrain.cluster.providers import provider_named
from nighttrain.cluster.requirements import other_runtime
from nighttrain.configs.checkout import Checkout
from nighttrain.configs.loader import Request
from nighttrain.configs.plan import Plan, make_plan
from nighttrain.errors import InputError, Unreachable
from nighttrain.record import Failure
from nighttrain.results.ab.model import AbResult, SideFacts
from nighttrain.results.commits import current_commit
from nighttrain.train.tracking.settings import TrackingSettings

FOLDER = "ab"


@dataclass(frozen=True)
class Variant:
    """What makes one side differ from the run as it would be started now."""

    ref: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    requirements: Sequence[str] = ()


class Side:
    """No dataclass, which Prefect would walk through for each task."""

    def __init__(self, name: str, request: Request, plan: Plan, facts: SideFacts) -> None:
        self.name, self.request, self.plan, self.facts = name, request, plan, facts


@dataclass(frozen=True)
class AbPlan:
    request: Request
    sides: list[Side]
    """None at all if B failed its check."""
    result: AbResult
    """It is filled in as the comparison goes."""


@contextlib.contextmanager
def planning(request: Request, a: Variant, b: Variant) -> Iterator[AbPlan]:
    """The commits stay checked out inside it."""
    comparison = str(uuid.uuid4())
    request = replace(request, results_folder=f"{FOLDER}/{comparison}")
    with tempfile.TemporaryDirectory(prefix="nighttrain-ab-") as folder:
        with _about("A"):
            asked_a, facts_a = _side_request(request, a, Path(folder, "a"))
            plan_a = _plan(asked_a, a)
        with _about("B"):
            asked_b, facts_b = _side_request(request, b, Path(folder, "b"))
        result = AbResult(
            id=comparison,
            name=request.preset.name,
            started_at=datetime.now(UTC),
            margin=request.settings.ab.margin,
            emulated=plan_a[1].layout.emulated,
            a=facts_a,
            b=facts_b,
            same_cluster=True,
            folder=request.results.uri,
        )
        sides = []
        try:
            with _about("B"):
                sides = [Side("a", *plan_a, result.a), Side("b", *_plan(asked_b, b), result.b)]
        except InputError as error:
            if isinstance(error, Unreachable) or a.ref == b.ref or b.overrides or b.requirements:
                raise  # it may be a mistake in the command, and not in the commit
            result.verdict, result.reason = "failed", "B is refused by the check that A passes"
            result.failure = Failure(kind=error.kind, message=str(error))
        if sides:
            result.same_cluster = _share_a_cluster(*sides)
        yield AbPlan(request, sides, result)


@contextlib.contextmanager
def _about(side: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"side {side}: {error}") from error


def _side_request(request: Request, variant: Variant, folder: Path) -> tuple[Request, SideFacts]:
    own = replace(request, overrides=variant.overrides)
    if fixed := [key for key in own.flat_overrides if key.partition(".")[0] in ("ab", "alerts")]:
        raise InputError(f"{fixed[0]} says how the sides are compared, so it is for both. Give it with --set.")
    checkout = Checkout.of(request.project, variant.ref, folder) if variant.ref is not None else None
    asked = replace(request, overrides=request.flat_overrides | own.flat_overrides, checkout=checkout)
    asked.code_path(request.project).mkdir(parents=True, exist_ok=True)
    facts = SideFacts(
        ref=variant.ref,
        commit=current_commit(asked.code_path(request.project)),
        overrides=own.without_secrets(),
        requirements=list(variant.requirements),
    )
    return asked, facts


def _plan(request: Request, variant: Variant) -> tuple[Request, Plan]:
    if variant.requirements:
        stated = replace(request, overrides={**request.overrides, "code.packages": list(variant.requirements)})
        packages = _with(request.settings.code.packages, stated.settings.code.packages)
        request = replace(request, overrides={**request.overrides, "code.packages": packages})
    for name in request.settings.code.include:
        _copy_if_absent(request.project / name, request.code_path(request.project / name))
    # Each trial would be a run in the team's tracker.
    untracked = {f"tracking.{key}": value for key, value in TrackingSettings().model_dump().items()}
    request = replace(request, overrides={**request.overrides, **untracked})
    return request, make_plan(request)


def _with(packages: list[str], requirements: list[str]) -> list[str]:
    names = {canonicalize_name(Requirement(one).name) for one in requirements}
    kept = [one for one in packages if canonicalize_name(Requirement(one).name) not in names]
    follows = ["torchvision"] if "torch" in names and "torchvision" not in names else []  # each is built for one torch
    return [*kept, *requirements, *follows]


def _copy_if_absent(source: Path, copy: Path) -> None:
    """What git does not track, such as sample data or a new benchmark script, is the same for every commit."""
    if source.exists() and not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, copy)


def _share_a_cluster(a: Side, b: Side) -> bool:
    """If they can, A's is made ready for B's packages."""
    first, second = a.plan.cluster, b.plan.cluster
    if first.python != second.python:
        # Or one side's workers would start from a fork server, and the other's from nothing.
        first, second = replace(first, may_preload=False), replace(second, may_preload=False)
        a.plan, b.plan = replace(a.plan, cluster=first), replace(b.plan, cluster=second)
    if (first.settings, first.options, first.layout.groups) != (second.settings, second.options, second.layout.groups):
        return False
    installs = provider_named(first.settings.provider).installs_ray
    runtimes = [other_runtime(side.plan.settings.code.packages) for side in (a, b)]
    if runtimes[0] != runtimes[1]:
        if not installs:
            raise InputError(
                f"{', '.join(runtimes[1] or runtimes[0])} needs a cluster of its own, on which nighttrain cannot "
                "install it. Name one that has it, with --b-set cluster.address=… or --b-set cluster.file=…"
            )
        return False
    if first.python == second.python and first.packages != second.packages and installs:  # Ray installs B's with it
        a.plan = replace(a.plan, cluster=replace(first, packages=[*first.packages, "pip"]))
    return True
