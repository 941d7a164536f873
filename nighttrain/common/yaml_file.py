"""Reads YAML as people save it, and refuses what would be misread or would exhaust memory."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import Node, ScalarNode, SequenceNode

from nighttrain.common.encoding import decode_text
from nighttrain.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 50
MAX_VALUES = 20_000  # with aliases expanded; a key counts, and so does each 100 characters of a text
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"

# What comes along with text that is copied from a web page or a README.
_CODE_FENCE = re.compile(r"\A(\s*)```\w*[ \t]*(?=\n)(.*\n)```\s*\Z", re.DOTALL)
_LAYOUT_SPACES = re.compile(r"(?:\A|(?<=[\n:,]))[ \xa0-]+")
# Where we part from YAML 1.2: Ray's files use these switches, and 007, 2026-01-02 and 2026_01_02 name folders.
_SWITCH = re.compile(r"yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF")
_NAME = re.compile(r"0\w+|\d{4,}[-_].*|=")


def read_text(path: Path, what: str) -> str:
    """`what` names the file in errors: "settings file"."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"{what} {path} does not exist") from None
    except OSError as error:
        raise InputError(f"{what} {path} cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{what} {path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    if (text := decode_text(data)) is None or "\0" in text:
        raise InputError(f"{what} {path} is not text. Save it as YAML, in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_yaml(text: str, origin: str) -> Any:
    return only_document(parse_documents(text, origin), origin)


def only_document(documents: list[Any], origin: str) -> Any:
    if len(documents) > 1:
        raise InputError(f"{origin}: holds {len(documents)} YAML documents; keep one")
    return documents[0] if documents else None


def parse_documents(text: str, origin: str) -> list[Any]:
    text = _CODE_FENCE.sub(r"\1\2", text)
    text = _LAYOUT_SPACES.sub(lambda spaces: spaces[0].replace("\xa0", " "), text)
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _Composer  # type: ignore[assignment]
    try:
        return [document for document in yaml.load_all(text) if document is not None]
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem:.200}.{_advice(error, text)}") from None
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    except RecursionError:
        raise InputError(f"{origin}: {_TOO_DEEP}") from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        raise InputError(f"{origin}: not valid YAML: {str(error).splitlines()[0]:.200}") from None
    except (LookupError, AttributeError, TypeError):  # how it fails on `!!bool maybe`
        raise InputError(f"{origin}: not valid YAML: a value does not suit its !! tag. Remove the tag.") from None


def _advice(error: MarkedYAMLError, text: str) -> str:
    if "'\\t'" in error.problem:
        return " Indent with spaces, not tabs."
    mark = error.context_mark or error.problem_mark
    if text.startswith(tuple("*&!@%`"), mark.index) or "mapping values are not allowed" in error.problem:
        return ' Put a value that starts with * & ! @ % or holds ": " in quotes.'
    if "unhashable" in error.problem:
        return " Put a value that starts with {{ in quotes."
    if "double-quoted" in str(error.context):
        return " Put a value with backslashes in single quotes, and close every quote."
    return ""


class _Composer(Composer):
    """Looks at each node as it is parsed, before an alias or a merge can multiply it."""

    def __init__(self, loader: YAML) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False
        self._values = 0
        self._sizes: dict[Node, int] = {}
        self._depths: dict[Node, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        before, node = self._values, super().compose_node(parent, index)
        if node not in self._sizes:  # else it is an alias
            own_size = 1 + len(node.value) // 100 if isinstance(node, ScalarNode) else 1
            self._sizes[node] = self._values - before + own_size
            self._depths.setdefault(node, 1)
        self._depths[parent] = max(self._depths.get(parent, 1), 1 + self._depths[node])
        self._values = before + self._sizes[node]
        if self._values > MAX_VALUES:
            raise InputError(f"expands to more than the limit of {MAX_VALUES:,} values")
        if self._depths[node] > MAX_DEPTH or node.end_mark is None:  # one that has not ended holds itself
            raise InputError(_TOO_DEEP)
        return node

    def compose_scalar_node(self, anchor: Any) -> Any:
        is_plain, node = self.parser.peek_event().implicit[0], super().compose_scalar_node(anchor)
        if is_plain and _SWITCH.fullmatch(node.value):
            node.tag = "tag:yaml.org,2002:bool"
        elif is_plain and _NAME.fullmatch(node.value):
            node.tag = "tag:yaml.org,2002:str"
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        """ruamel.yaml refuses a repeat that changes nothing, and overlooks one beside a merge key."""
        node = super().compose_mapping_node(anchor)
        pairs: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            first_key, first_value = pairs.setdefault(str(key.value), (key, value))
            if first_value is value or repr(first_value) == repr(value):
                continue
            if key.value != "<<":
                lines = f"{first_key.start_mark.line + 1} and {key.start_mark.line + 1}"
                raise InputError(f"{key.value!s:.80} has two values, on lines {lines}; keep one")
            pairs["<<"] = key, SequenceNode("tag:yaml.org,2002:seq", [*_merged(value), *_merged(first_value)])
        node.value = list(pairs.values())
        return node


def _merged(node: Node) -> list[Node]:
    return node.value if isinstance(node, SequenceNode) else [node]
