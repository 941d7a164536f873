"""Reads YAML as people save it, and refuses what would be misread or would exhaust memory."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from nighttrain.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 50
MAX_VALUES = 100_000  # counted with aliases expanded

# What comes along with text that is copied from a web page or a README.
_CODE_FENCE = re.compile(r"\A(\s*)```\w*[ \t]*(?=[\r\n])(.*[\r\n])```\s*\Z", re.DOTALL)
_LAYOUT_SPACES = re.compile(r"(?:\A|(?<=[\r\n:,]))[ \xa0-]+")


class _Loader(yaml.SafeLoader):
    pass


# YAML 1.1 reads 1e-3 as text, 010 as eight and 2:30 as 150. Nobody means that.
_Loader.yaml_implicit_resolvers = {
    first: [(tag, form) for tag, form in resolvers if tag.rpartition(":")[2] not in ("int", "float", "timestamp")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _tag, _form in {
    "int": r"[-+]?(0|[1-9][0-9_]*)$",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)$",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(_form), list("-+.0123456789"))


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
    try:
        text = data.decode(json.detect_encoding(data))  # YAML tells UTF-8, -16 and -32 apart just as JSON does
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{what} {path} is not text. Save it as YAML, in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_yaml(text: str, origin: str) -> Any:
    text = _CODE_FENCE.sub(r"\1\2", text)
    text = _LAYOUT_SPACES.sub(lambda spaces: spaces[0].replace("\xa0", " "), text)
    try:
        loader = _Loader(text)
        documents = []
        while loader.check_node():
            node = loader.get_node()
            assert node is not None
            _inspect(node, origin)
            if (document := loader.construct_document(node)) is not None:
                documents.append(document)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{origin}: not valid YAML: {str(error).splitlines()[0]}") from None
    except (LookupError, AttributeError, TypeError):  # how PyYAML fails on `!!bool maybe`
        raise InputError(f"{origin}: not valid YAML: a value does not suit its !! tag. Remove the tag.") from None
    except RecursionError:
        raise InputError(f"{origin}: nested deeper than the limit of {MAX_DEPTH} levels") from None
    if len(documents) > 1:
        raise InputError(f"{origin}: holds {len(documents)} YAML documents; keep one")
    return documents[0] if documents else None


def _inspect(root: yaml.Node, origin: str) -> None:
    waiting = [(root, 1)]
    seen = 0
    while waiting:
        if seen + len(waiting) > MAX_VALUES:
            raise InputError(f"{origin}: expands to more than the limit of {MAX_VALUES:,} values")
        seen += 1
        node, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise InputError(f"{origin}: nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node, origin)
            waiting += [(value, depth + 1) for _, value in node.value]
            waiting += [(key, depth + 1) for key, _ in node.value if not isinstance(key, yaml.ScalarNode)]


def _refuse_repeated_keys(mapping: yaml.MappingNode, origin: str) -> None:
    first_line: dict[str, int] = {}
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":
            line = key.start_mark.line + 1
            if key.value in first_line:
                raise InputError(
                    f"{origin}, line {line}: {key.value} was already given on line {first_line[key.value]}; keep one"
                )
            first_line[key.value] = line
