"""Layers the settings, and says where a wrong one came from.

Lowest priority first: defaults, the preset, the top level of the file, the deployment's own section, overrides.
"""

import contextlib
import difflib
import functools
import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from nighttrain.cluster.scripts.settings import JobSettings, is_secret_value
from nighttrain.common.redaction import MASK, without_passwords
from nighttrain.common.settings import local_path, paths_relative_to
from nighttrain.common.text import did_you_mean
from nighttrain.common.yaml_file import parse_yaml, read_text
from nighttrain.configs.checkout import Checkout
from nighttrain.configs.model import SECTIONS, RunSettings
from nighttrain.configs.preset import NIGHTLY, SHORT_NAMES, Preset, find_preset, own_preset
from nighttrain.errors import InputError
from nighttrain.storage import Location, StorageSettings

SETTINGS_FILE = "nighttrain.yaml"
SETTINGS_VERSION = 1
KEYS = [f"{name}.{key}" for name, section in SECTIONS.items() for key in section.model_fields]
JOB_TABLES = ("env", "metrics")
"""Each of their entries is a key of its own, such as jobs.lm.env.NCCL_DEBUG."""
UNLISTED = "unlisted"
OF_A_COMMIT = ("data", "ingest", "sizing", "train", "checkpoint", "validation", "p2p", "code", "jobs", "stages")
"""The sections that say what work is done. An old commit has no say in where it runs, or what that costs."""
SECRET_KEYS = {
    f"{name}.{key}" for name, section in SECTIONS.items() for key, one in section.model_fields.items() if not one.repr
}


@dataclass(frozen=True)
class Request:
    """A run as it is asked for, on the command line or by a deployment."""

    name: str
    project: Path
    """Where the user works: their code is here, and relative paths in overrides start here."""
    config: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    overrides_origin: str = "overrides"
    only: Sequence[str] = ()
    """The stages to run; none means all."""
    rerun: str | None = None
    """The id of an earlier run, or its start or end, of which this is a further attempt."""
    own_stages: Sequence[str] | None = None
    """Set by a flow of the user's, which may have any name: the stages that it announces."""
    results_folder: str = ""
    """A folder in the storage, for a run that stays out of the history and notifies nobody."""
    checkout: Checkout | None = None
    """A commit that takes the working tree's place. Paths in its settings still lead to the working tree."""

    @functools.cached_property
    def preset(self) -> Preset:
        return find_preset(self.name) if self.own_stages is None else own_preset(self.name, self.own_stages)

    @functools.cached_property
    def settings(self) -> RunSettings:
        """Read once, so that an edit to the file cannot change a run that has begun."""
        return load_settings(self)

    @property
    def results(self) -> Location:
        """Where its record goes."""
        storage = self.settings.storage.location
        return storage / self.results_folder if self.results_folder else storage

    @property
    def is_in_history(self) -> bool:
        return not self.results_folder

    def code_path(self, path: Path) -> Path:
        return self.checkout.counterpart(path) if self.checkout else path

    @property
    def flat_overrides(self) -> dict[str, Any]:
        return dict(_flattened(self.overrides, self.overrides_origin))

    def without_secrets(self) -> dict[str, Any]:
        """The overrides, as they may be stored and shown."""
        shown: dict[str, Any] = json.loads(without_passwords(json.dumps(self.flat_overrides, indent=0, default=str)))
        return {key: MASK if may_be_secret(key, value) and value else value for key, value in shown.items()}

    def command(self, verb: str = "run") -> str:
        if self.own_stages is not None:
            return ""
        config = ["--config", str(self.settings_file)] if self.config else []
        given = self.without_secrets().items()
        texts = [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in given]
        sets = [part for text in texts if MASK not in text for part in ("--set", text)]
        unlisted = ["--no-history"] if self.results_folder == UNLISTED and verb == "run" else []
        return shlex.join(["nighttrain", verb, self.name, *config, *sets, *unlisted])

    @property
    def settings_file(self) -> Path | None:
        if self.config:
            with paths_relative_to(self.project):
                return Path(local_path(str(self.config)))
        return self.project / SETTINGS_FILE if (self.project / SETTINGS_FILE).exists() else None


class _Given(NamedTuple):
    value: Any
    origin: str


_Layers = tuple[dict[str, _Given], dict[str, dict[str, _Given]]]
"""A settings file's top level, and its section for each deployment."""


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key or not text:
            raise InputError(f"--set {assignment}: write KEY=VALUE, such as train.epochs=5, or KEY=null for none")
        try:
            # In YAML a # would start a comment, and so silently shorten a path.
            overrides[key] = text if " #" in text and text[0] not in "'\"" else parse_yaml(text, f"--set {key}")
        except InputError:
            if text[0] in "[{'\"":
                raise
            overrides[key] = text  # such as `*/5 * * * *`
    return overrides


def load_settings(request: Request) -> RunSettings:
    if not request.project.is_dir():
        raise InputError(f"the project folder {request.project} does not exist")
    preset, file = request.preset, request.settings_file
    top, sections = _file_layers(request)
    origin = f"the preset of {preset.name}"
    overrides = _layer(request.overrides, request.overrides_origin, request.project)
    if preset.name != NIGHTLY:
        top.pop("schedule.cron", None)
    own, defining = sections.pop(preset.name, {}) | overrides, _layer(preset.settings, origin, request.project)
    if "stages" in own and preset.name != NIGHTLY:
        raise InputError(
            f"{own['stages'].origin}: stages is for {NIGHTLY}. To run a part of {preset.name}, use --only."
        )
    for key, (value, _) in defining.items():  # a deployment that is named after a workload leaves no doubt
        if key in top and key not in (*own, "train.workload") and top[key].value not in (value, None):
            raise InputError(
                f"{file}: {key} is {top[key].value!s:.60} for all deployments, but {preset.name} is meant for {value}. "
                f"Say which holds by setting {key} in the section {preset.name}."
            )
    given = _layer(preset.defaults, origin, request.project) | top | defining | own
    if _build(given).cluster.is_rehearsal:
        given = _layer(preset.rehearsal_defaults, origin, request.project) | given
    settings = _build(given)
    if settings.project.name:
        settings = _build({"storage.uri": _Given(default_storage(settings.project.name), "project.name")} | given)
    for section in sections.values():  # a mistake for another deployment is better found now than at night
        _build(top | {key: one for key, one in overrides.items() if key.startswith("cluster.")} | section)
    if not settings.cluster.is_rehearsal:  # its nodes do not have this shell's environment
        storage = settings.storage.model_copy(update={"endpoint": settings.storage.location.s3_endpoint})
        settings = settings.model_copy(update={"storage": storage})
    return settings.with_data(settings.data)


def default_storage(project: str | None) -> str:
    """Two projects must not judge, or prune, each other's runs."""
    return f"{StorageSettings().uri}/projects/{project}" if project else StorageSettings().uri


def is_from_top_level(request: Request, key: str) -> bool:
    """Whether the value is the one that the settings file gives to all deployments."""
    top, sections = _file_layers(request)
    return key in top and key not in request.flat_overrides and key not in sections.get(request.preset.name, {})


def texts_in_file(request: Request, keys: Sequence[str]) -> list[str]:
    """What the settings file now gives for these keys, at its top level or to any deployment."""
    top, sections = _file_layers(request)
    found = [(name, one) for layer in (top, *sections.values()) for name, one in layer.items()]
    return [str(one.value) for name, one in found if name in keys or name.partition(".")[0] in keys]


def sections_giving(request: Request, keys: Sequence[str]) -> list[str]:
    """The deployments whose own section of the settings file has one of these keys."""
    _, sections = _file_layers(request)
    return [name for name, own in sections.items() if own.keys() & keys]


def _file_layers(request: Request) -> _Layers:
    file = request.settings_file or request.project / SETTINGS_FILE
    top, sections = _read_file(file, file.parent) if request.settings_file else ({}, {})
    if request.checkout is None or not (committed := request.code_path(file)).is_file():
        return top, sections

    def merged(ours: dict[str, _Given], theirs: dict[str, _Given]) -> dict[str, _Given]:
        kept = {key: one for key, one in ours.items() if key.partition(".")[0] not in OF_A_COMMIT}
        return kept | {key: one for key, one in theirs.items() if key.partition(".")[0] in OF_A_COMMIT}

    its_top, its_sections = _read_file(committed, file.parent)
    names = {*sections, *its_sections}
    return merged(top, its_top), {name: merged(sections.get(name, {}), its_sections.get(name, {})) for name in names}


def _read_file(file: Path, folder: Path) -> _Layers:
    content = _mapping(parse_yaml(read_text(file, "settings file"), str(file)), str(file))
    if (version := content.pop("version", SETTINGS_VERSION)) not in (SETTINGS_VERSION, str(SETTINGS_VERSION)):
        raise InputError(
            f"{file}: version is {version!r:.20}, and this nighttrain reads version {SETTINGS_VERSION}. Upgrade it."
        )
    sections = {}
    for key in [key for key in content if "/" in key or key in SHORT_NAMES]:
        origin = f"{file}, section {key}"
        try:
            name = find_preset(key).name
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        if name in sections:
            raise InputError(f"{file}: {name} has two sections; keep one")
        sections[name] = _layer(_mapping(content.pop(key), origin), origin, folder)
    return _layer(content, str(file), folder), sections


def _mapping(content: Any, origin: str) -> dict[str, Any]:
    if content is not None and not isinstance(content, Mapping):
        raise InputError(f"{origin}: expected `key: value` lines, and found {content!r:.80}")
    return {str(key): value for key, value in (content or {}).items()}


def _layer(content: Mapping[str, Any], origin: str, folder: Path) -> dict[str, _Given]:
    layer: dict[str, _Given] = {}
    for key, value in _flattened(content, origin):
        if key.startswith("jobs."):
            _check_job_key(key, origin)
        elif key not in (*KEYS, "stages"):
            raise InputError(f"{origin}: unknown key {key:.80} (set to {_shown(key, value):.60}). {_hint(key)}")
        if key in layer:
            raise InputError(f"{origin}: {key} is given twice; keep one")
        layer[key] = _Given(_anchored(key, value, folder) if key in KEYS else value, origin)
    return layer


def _flattened(content: Mapping[str, Any], origin: str) -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        section, *rest = _parts(key)
        if section == "jobs" and (len(rest) < 2 or (len(rest) == 2 and rest[1] in JOB_TABLES)):
            if len(rest) == 1 and not isinstance(value, Mapping):
                raise InputError(
                    f"{origin}: {key} needs its command under `run`, as in {rest[0]}: {{run: python train.py}}"
                )
            inner = _mapping(value, f"{origin}: {key}")
            if len(rest) == 1 and not inner:
                inner = {"launcher": "ray"}  # so that the missing `run` is reported
            yield from _flattened({f"{key}.{name}": item for name, item in inner.items()}, origin)
        elif key in SECTIONS or (isinstance(value, Mapping) and value and "." not in key):
            yield from ((f"{key}.{name}", item) for name, item in _mapping(value, f"{origin}: {key}").items())
        else:
            yield key, value


def _parts(key: str) -> list[str]:
    return key.split(".", 3)  # a job's metric may have dots in its name


def _check_job_key(key: str, origin: str) -> None:
    _, job, name, *entry = _parts(key)
    if name not in JobSettings.model_fields or (entry and name not in JOB_TABLES):
        hint = (
            did_you_mean(name, JobSettings.model_fields) or f" A job's keys are {', '.join(JobSettings.model_fields)}."
        )
        raise InputError(f"{origin}: unknown key {name:.60} in jobs.{job:.60}.{hint}")


def _close_keys(key: str) -> list[str]:
    elsewhere = [known for known in KEYS if known.endswith(f".{key.lower().rpartition('.')[2]}")]
    return difflib.get_close_matches(key.lower(), [*KEYS, "stages"], n=1, cutoff=0.8) or elsewhere


def may_be_secret(key: str, value: Any) -> bool:
    """A secret under a misspelt key is still one."""
    if ".env." in key:
        return is_secret_value(key.rpartition(".")[2], value)
    return not SECRET_KEYS.isdisjoint(_close_keys(key))


def _shown(key: str, value: Any) -> str:
    return MASK if may_be_secret(key, value) else without_passwords(repr(value))


def _hint(key: str) -> str:
    section = key.lower().rpartition(".")[0]
    if close := _close_keys(key):
        return f"Did you mean {' or '.join(close)}?"
    if section in SECTIONS:
        return f"The keys of {section} are {', '.join(SECTIONS[section].model_fields)}."
    return f"The sections are {', '.join(RunSettings.model_fields)}."


def _anchored(key: str, value: Any, folder: Path) -> Any:
    """A path is made absolute while it is still known which folder it was written in."""
    section, name = key.split(".")
    if type(value) is int and _types_of(key) & {str, int} == {str}:
        value = str(value)  # a folder may be called 2024
    if isinstance(value, str):
        with paths_relative_to(folder), contextlib.suppress(ValidationError):  # `_build` reports it
            checked = getattr(SECTIONS[section].model_validate({name: value}), name)
            return checked if isinstance(checked, str) else value
    return value


def _types_of(key: str) -> set[Any]:
    """`int | None` takes int and NoneType. A list is a list, whatever it holds."""
    section, name = key.split(".")
    hint = get_type_hints(SECTIONS[section])[name]
    return set(get_args(hint)) if get_origin(hint) in (Union, UnionType) else {hint}


def _build(given: dict[str, _Given]) -> RunSettings:
    nested: dict[str, Any] = {}
    for key, (value, origin) in given.items():
        if isinstance(value, bool) and key in KEYS and bool not in _types_of(key):
            raise InputError(
                f"{origin}: {key} is {str(value).lower()} (so YAML reads yes, no, on, off): it is no switch"
            )
        *parents, name = _parts(key)
        functools.reduce(lambda table, parent: table.setdefault(parent, {}), parents, nested)[name] = value
    try:
        return RunSettings.model_validate(nested)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0], given)) from None


def _explain(problem: ErrorDetails, given: dict[str, _Given]) -> str:
    place = [str(part) for part in problem["loc"]]
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    depth = next((depth for depth in (4, 3, 2, 1) if ".".join(place[:depth]) in given), 0)
    if not depth:  # several keys of the section disagree, or one is missing
        origins = dict.fromkeys(one.origin for name, one in given.items() if name.startswith(f"{place[0]}."))
        reason = f"{'.'.join(place[1:])} is missing" if problem["type"] == "missing" else reason
        return f"{' and '.join(origins)}: {place[0]}: {reason}"
    key, inside = ".".join(place[:depth]), f" at {'.'.join(place[depth:])}" if place[depth:] else ""
    return f"{given[key].origin}: {key} is {_shown(key, given[key].value):.200}{inside}: {reason}"
