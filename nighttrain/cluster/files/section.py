"""One mapping of a cluster file. It knows where it is, so every error names the file, the key, the value and a fix."""

import contextlib
import difflib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, StringConstraints, TypeAdapter, ValidationError

from nighttrain.cluster.files.instance_types import InstanceType
from nighttrain.cluster.files.templates import Unresolved
from nighttrain.errors import InputError

T = TypeVar("T")

MAX_ENTRIES = 500
LONGEST_NAME = 500
LARGEST_COUNT = 2**31 - 1
_COUNT = TypeAdapter[int](Annotated[int, Field(ge=0, le=LARGEST_COUNT)])
_AMOUNT = TypeAdapter[float](Annotated[float, Field(ge=0, allow_inf_nan=False)])
_TEXT = TypeAdapter[str](
    Annotated[
        str,
        StringConstraints(strip_whitespace=True, min_length=1, max_length=LONGEST_NAME),
        Field(coerce_numbers_to_str=True),
    ]
)
_FLAG = TypeAdapter(bool)
_NEAR_MISS = 0.8  # difflib's ratio: one slip in a key of five letters


@dataclass
class ReadContext:
    """One file while it is read, and what is noticed meanwhile."""

    path: Path
    instance_types: Mapping[str, InstanceType]
    """The user's own, which add to the known ones or correct them."""
    ignored_keys: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unresolved: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Section:
    """A key that is missing and a key with no value read alike: as None, or as empty."""

    content: dict[str, Any]
    place: str
    context: ReadContext

    def dotted(self, key: str) -> str:
        return f"{self.place}.{key:.80}" if self.place else key[:80]

    def has(self, key: str) -> bool:
        return self.content.get(key) is not None

    def note(self, text: str) -> None:
        self.context.notes.append(text)

    def error(self, key: str, problem: str, fix: str) -> InputError:
        """`problem` follows the key and its value: "max_nodes is 1" + ", which is below min_nodes"."""
        value = shown(self.content[key]) if self.has(key) else "empty" if key in self.content else "missing"
        return InputError(f"{self.context.path}: {self.dotted(key)} is {value}{problem}. {fix}.")

    def expect(self, read: str, ignored: str = "", renamed: Mapping[str, str] = {}) -> None:
        """Records the keys that are not `read` as ignored, unless they look like a slip for one that is.

        `ignored` names the schema's other keys, which are no slips; `renamed` maps another schema's keys to ours.
        """
        wanted, known = read.split(), set(ignored.split())
        for key in self.content:
            if key in wanted:
                continue
            if key in renamed:
                raise self.error(key, ", but that key belongs to another schema", f"Rename it to {renamed[key]}")
            if key not in known:
                self.refuse_near_miss(key, wanted)
            self.context.ignored_keys.append(self.dotted(key))

    def refuse_near_miss(self, key: str, wanted: list[str]) -> None:
        spellings = {name.lower(): name for name in wanted}
        for match in difflib.get_close_matches(key.lower(), spellings, n=1, cutoff=_NEAR_MISS):
            # Beside the real key, a mapping of a similar name is a home for YAML anchors.
            if not (self.has(spellings[match]) and isinstance(self.content[key], dict)):
                raise self.error(key, ", but there is no such key", f"Did you mean {spellings[match]}? Rename it")

    def count(self, key: str) -> int | None:
        return self._scalar(key, _COUNT, f"a whole number, from 0 to {LARGEST_COUNT:,}")

    def amount(self, key: str) -> float | None:
        return self._scalar(key, _AMOUNT, "a number, 0 or more")

    def text(self, key: str) -> str | None:
        return self._scalar(key, _TEXT, "a name, in quotes if YAML would read it as something else")

    def flag(self, key: str) -> bool:
        return bool(self._scalar(key, _FLAG, "true or false"))

    def choice(self, key: str, choices: Mapping[str, T]) -> T | None:
        if (text := self.text(key)) is None:
            return None
        for name, value in choices.items():
            if name.lower() == text.lower().replace("-", "_"):
                return value
        raise self.error(key, "", f"Write one of {', '.join(choices)}")

    def names(self, key: str) -> list[str]:
        """A list of names, or one text with commas between them."""
        if isinstance(self.content.get(key), str) and self.content[key]:
            return (self.text(key) or "").replace(",", " ").split()
        items = self._items(key)
        return [name for index in items.content if (name := items.text(index))]

    def section(self, key: str) -> "Section":
        value = self._needed(key)
        if value is not None and not isinstance(value, dict):
            raise self.error(key, ", which is not a mapping", "Write `key: value` lines, indented below it")
        return Section(value or {}, self.dotted(key), self.context)

    def sections(self, key: str) -> list["Section"]:
        items = self._items(key)
        return [items.section(index) for index in items.content]

    def resolved(self, *keys: str) -> "Section":
        """Without those of `keys` whose templates have no value. For what a launch needs and a rehearsal does not."""
        absent = [key for key in keys if self.record_unresolved(key)]
        content = {key: value for key, value in self.content.items() if key not in absent}
        return Section(content, self.place, self.context)

    def record_unresolved(self, key: str) -> bool:
        found = dict(_unresolved(self.content.get(key), self.dotted(key)))
        self.context.unresolved.update(found)
        return bool(found)

    def _items(self, key: str) -> "Section":
        value = self._needed(key) or []
        if not isinstance(value, list):
            raise self.error(key, ", which is not a list", "Start each entry with `- `")
        return Section({str(index): item for index, item in enumerate(value)}, self.dotted(key), self.context)

    def _scalar(self, key: str, adapter: TypeAdapter[T], expected: str) -> T | None:
        if (value := self._needed(key)) is None:
            return None
        with contextlib.suppress(ValidationError):
            if adapter is _FLAG or not isinstance(value, bool):
                return adapter.validate_python(value)
        raise self.error(key, "", f"Write {expected}")

    def _needed(self, key: str) -> Any:
        value = self.content.get(key)
        if isinstance(value, dict | list) and len(value) > MAX_ENTRIES:
            raise self.error(key, f", with {len(value):,} entries", f"Keep at most {MAX_ENTRIES}")
        if isinstance(value, dict) and (longest := max(map(len, value), default=0)) > LONGEST_NAME:
            raise self.error(key, f", with a name of {longest:,} characters", "Shorten the name")
        if isinstance(value, Unresolved):
            raise self.error(key, f", but {value.reason}", "Set the variable, or write the value in the file")
        return value


def shown(value: Any) -> str:
    text = value if isinstance(value, Unresolved) else json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)
    return text if len(text) <= 60 else f"{text[:60]}…"


def _unresolved(value: Any, place: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Unresolved):
        yield place, value.reason
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _unresolved(item, f"{place}.{key}")
