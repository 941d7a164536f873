"""A digest of all that a function may import or read, found by reading its source. In doubt, a file counts."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from nighttrain.cluster.jobs.project.files import FileSelection
from nighttrain.cluster.providers import PROVIDERS

Tree = dict[PurePath, Path]
"""Files, by their path below the folder from which they are imported."""

MODULE_SUFFIXES = (".py", ".so", ".pyd")
IMPORTS_ANYTHING = {"import_module", "__import__", "resolve_name", "spec_from_file_location", "runpy", "exec"}
READS_ANYTHING = {"listdir", "scandir", "iterdir", "walk", "glob", "rglob", "environ", "getenv"}
_OUTPUT_NAME = re.compile(r"\.(log(\.\d+)?|out|err|html|md)$|^(logs?|reports?)/|~$")
_TOP_LEVEL_KEY = re.compile(r"^[^\s#-][^\n:./]*", re.MULTILINE)
_SETTINGS_KEY = re.compile(
    "version|nightly|cluster|storage|data|ingest|sizing|train|checkpoint|validate|validation|p2p|code|tracking"
    f"|alerts|notify|retention|jobs|stages|deadlines|schedule|project|prefect|ab|{'|'.join(PROVIDERS)}"
)


@dataclass
class _Mentions:
    imports: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    """Of strings and data files: any of them may name a file or a module."""
    identifiers: set[str] = field(default_factory=set)


def code_digest(function: str, project: Tree, only_if_imported: Collection[str] = ()) -> str:
    """The modules in `only_if_imported` count only where an import statement names them."""
    module = function.partition(":")[0]
    return _digest_from(_Mentions(imports=_with_parents(module)), dict(project), module, only_if_imported)


def command_digest(command: str, project: Tree) -> str:
    """A command that names no script, such as `make train`, may run any file."""
    mentions = _Mentions(words=_words(command))
    named = {name for name in project if name.name in {word.rpartition("/")[2] for word in mentions.words}}
    if not any(name.suffix in (".py", ".sh") for name in named):
        mentions.identifiers = IMPORTS_ANYTHING | READS_ANYTHING
    return _digest_from(mentions, dict(project), "", ())


def _digest_from(mentions: _Mentions, tree: Tree, module: str, only_if_imported: Collection[str]) -> str:
    packages: dict[str, str] = {}
    reached: set[PurePath] = set()
    while True:
        for package in {name.partition(".")[0] for name in mentions.imports} - packages.keys():
            packages[package] = _add_package(package, tree, is_the_functions=package == module.partition(".")[0])
        found = {name for name in _reachable(tree, mentions, only_if_imported) if name not in reached}
        if not found:
            break
        reached |= found
        for name in found:
            _read_mentions(name, tree[name], mentions)
    parts = [f"{name} {_digest_of(tree[name])}" for name in reached] + list(filter(None, packages.values()))
    return hashlib.sha256("\n".join(sorted(parts)).encode()).hexdigest()[:12]


def _add_package(package: str, tree: Tree, is_the_functions: bool) -> str:
    """Adds the files of an installed package that is the user's own to `tree`. Returns a digest of any other."""
    is_shipped = PurePath(f"{package}.py") in tree or PurePath(package, "__init__.py") in tree
    if is_shipped or package in sys.stdlib_module_names or package in ("nighttrain", "__main__", ""):
        return ""
    if (spec := importlib.util.find_spec(package)) is None:
        return ""
    digests = []
    for place in map(Path, spec.submodule_search_locations or filter(None, [spec.origin])):
        if not is_the_functions and {"site-packages", "dist-packages"} & set(place.parts):
            digests.append(_library_digest(place, place.stat().st_mtime_ns))
        elif place.is_dir():
            selection = FileSelection(place, {})
            for file in selection.files:
                tree.setdefault(PurePath(package, file.relative_to(selection.folder)), file)
        elif place.is_file():
            tree.setdefault(PurePath(place.name), place)
    return " ".join(digests)


@functools.cache
def _library_digest(place: Path, installed_at: int) -> str:
    """Of its Python sources. `installed_at` only keeps the cache right across an upgrade."""
    sources = sorted(place.rglob("*.py")) if place.is_dir() else [place]
    return hashlib.sha256("".join(map(_digest_of, sources)).encode()).hexdigest()


def _reachable(tree: Tree, mentions: _Mentions, only_if_imported: Collection[str]) -> Iterator[PurePath]:
    dotted = {name for word in mentions.words if "." in word for name in _with_parents(word.rpartition("/")[2])}
    path_parts = {part for word in mentions.words for part in word.split("/")}
    suffixes = {part.lstrip("*") for part in path_parts if part.startswith((".", "*."))}
    for name, file in tree.items():
        is_in_named_folder = not path_parts.isdisjoint(name.parent.parts)
        if name.suffix in MODULE_SUFFIXES:
            modules = _module_names(name)
            may_be_loaded = is_in_named_folder or modules & dotted or mentions.identifiers & IMPORTS_ANYTHING
            counts = modules & mentions.imports or (may_be_loaded and modules.isdisjoint(only_if_imported))
        else:
            is_package_data = any(".".join(folder.parts) in mentions.imports for folder in name.parents[:-1])
            is_hinted = name.suffix in suffixes or mentions.identifiers & READS_ANYTHING
            is_pointed_at = is_in_named_folder or is_package_data or name.stem in path_parts
            may_be_read = is_pointed_at or (is_hinted and not _is_record_or_settings(file))
            is_named = name.name in path_parts and name.suffix != ".log"
            counts = is_named or (may_be_read and not _OUTPUT_NAME.search(name.as_posix()))
        if counts:
            yield name


def _module_names(name: PurePath) -> set[str]:
    """Whichever of the folders above it is on `sys.path`."""
    stem = name.name.partition(".")[0]
    parts = name.parent.parts if stem == "__init__" else (*name.parent.parts, stem)
    names = {".".join(parts[start:]) for start in range(len(parts))}
    return names | {f"{one.rpartition('.')[0]}.*" for one in names}


def _is_record_or_settings(file: Path) -> bool:
    text = file.read_text("utf-8-sig", "replace")
    if file.suffix in (".yaml", ".yml"):
        return all(map(_SETTINGS_KEY.fullmatch, _TOP_LEVEL_KEY.findall(text)))
    return not text or '"schema_version"' in text[:30]  # `run --json >FILE` makes an empty one first


def _read_mentions(name: PurePath, file: Path, mentions: _Mentions) -> None:
    if name.suffix != ".py":
        with contextlib.suppress(UnicodeError):  # a binary file names nothing
            mentions.words |= _words(file.read_text("utf-8"))
        return
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):  # it cannot be imported, and so imports nothing
        return
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        match node:
            case ast.Import(names=aliases):
                mentions.imports |= {one for alias in aliases for one in _with_parents(alias.name)}
            case ast.ImportFrom(module=module, names=aliases, level=level):
                base = [*(name.parts[:-level] if level else []), *filter(None, [module])]
                mentions.imports |= {one for alias in aliases for one in _with_parents(".".join([*base, alias.name]))}
                mentions.identifiers |= {alias.name for alias in aliases}
            case ast.Constant(value=str(text)) if node not in docstrings:
                mentions.words |= {text, *_words(text)}
            case ast.Name(id=identifier) | ast.Attribute(attr=identifier):
                mentions.identifiers.add(identifier)


def _words(text: str) -> set[str]:
    modules = {f"{name}.py" for name in re.findall(r" -m +([\w.]+)", text)}  # `python -m train`
    return set(re.findall(r"[\w./*-]+", text)) | modules | {name.replace(".py", ".__main__") for name in modules}


def _with_parents(module: str) -> set[str]:
    parts = module.split(".")
    return {".".join(parts[:end]) for end in range(1, len(parts) + 1)}


def _digest_of(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
