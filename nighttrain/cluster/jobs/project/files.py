"""Which files of a folder go to the nodes: those that git tracks or would track, less secrets and data."""

import os
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from pathspec import GitIgnoreSpec

from nighttrain.common.git import ask_git
from nighttrain.common.redaction import KNOWN_TOKEN

MAX_FILE_BYTES = 10 << 20
MAX_DATA_BYTES = 50 << 20
# These are in the syntax of .gitignore, and are matched against lower-case names.
SECRETS = GitIgnoreSpec.from_lines(
    """
    id_rsa* id_dsa* id_ecdsa* id_ed25519* *.pem *.key *.ppk *.p8 *.p12 *.pfx *.jks *.keystore *.keytab *.kdbx *.ovpn
    .env .env.* *.env credentials credentials.* *credentials*.json *credentials*.csv *accesskeys.csv client_secret*.json
    *service-account*.json *service_account*.json kaggle.json secret.* secrets secrets.* token token.txt token.json
    *_token *.token *.tfstate *.tfstate.* *.tfvars *.tfvars.json kubeconfig* *.kubeconfig netrc pip.conf rclone.conf
    *-token *_token.txt *api_key* *api-key* *apikey* htpasswd
    """.split()  # noqa: SIM905
)
DATA = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".parquet")
BULK = (
    *DATA,
    ".csv",
    ".tsv",
    ".jsonl",
    ".npy",
    ".npz",
    ".arrow",
    ".tar",
    ".gz",
    ".zip",
    ".bin",
    ".wav",
    ".flac",
    ".mp4",
)
GENERATED = ("__pycache__", "node_modules", "mlruns", "wandb")
_SECRET_INSIDE = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY|client-key-data:|(?i:aws_secret_access_key)\W+[\w/+]{40}"
    r"|setup_commands\W?:|\bwebhook\W+https?://"  # another settings file, or a cluster file
    r"|\bkind\W?:\W*Secret\b"  # a Kubernetes manifest
    f"|{KNOWN_TOKEN.pattern}"
)

_Rules = list[tuple[Path, GitIgnoreSpec]]


class FileSelection:
    def __init__(
        self, folder: Path, excluded: dict[Path, str], included: Collection[str] = (), with_data: bool = False
    ) -> None:
        """`excluded` has further files and folders that stay, each with its reason. `included` go unless secret."""
        self.folder = folder.resolve()
        self.files: list[Path] = []
        self.left_out: dict[Path, str] = {}
        """Files and whole folders, each with its reason."""
        self._excluded = {path.resolve(): reason for path, reason in excluded.items()}
        self._included = [self.folder / name for name in included]
        self._with_data = with_data
        self._links: list[Path] = []
        ignored = _ignored_by_git(self.folder)
        self._walk(self.folder, ignored, _rules_above(self.folder) if ignored is None else [])
        self._leave_bulk_data_out()
        real_files = list(self.files)
        for link in self._links:
            self._follow(link, real_files)
        self.files.sort()

    def _walk(
        self, folder: Path, ignored: Collection[Path] | None, rules: _Rules, inherited: str | None = None
    ) -> None:
        """`inherited` is why the folder stays, but for what is included in it."""
        if folder != self.folder and (folder / ".git").exists():  # a submodule has rules of its own
            ignored, rules = _ignored_by_git(folder), []
        if ignored is None:
            rules = _rules_in(folder) + rules
        for path in sorted(folder.iterdir()):
            is_included = any(path.is_relative_to(one) for one in self._included)
            reason = "ignored by git" if path in (ignored or ()) or _is_ignored(path, rules) else None
            reason = reason or self._excluded.get(path) or inherited or _reason_to_stay(path, self._with_data)
            if is_included:
                reason = _reason_never_to_go(path)
            if reason and path.is_dir() and any(one.is_relative_to(path) for one in self._included):
                self._walk(path, ignored, rules, inherited=reason)
            elif reason:
                self.left_out[path] = reason
            elif path.is_symlink():
                self._links.append(path)
            elif path.is_dir():
                self._walk(path, ignored, rules)
            else:
                self.files.append(path)

    def _leave_bulk_data_out(self) -> None:
        """Small data goes with a job. A data set of many small files stays whole, since half of one would mislead."""
        sizes = Counter[Path]()
        for file in self.files:
            if file.name.lower().endswith(BULK) and not any(map(file.is_relative_to, self._included)):
                sizes[self.folder / file.relative_to(self.folder).parts[0]] += file.stat().st_size
        while self._with_data and sizes.total() > MAX_DATA_BYTES:
            [(largest, _)] = sizes.most_common(1)
            del sizes[largest]
            self.left_out[largest] = f"data, of which at most {MAX_DATA_BYTES >> 20} MiB go in all"
            self.files = [
                file
                for file in self.files
                if not (file.is_relative_to(largest) and file.name.lower().endswith(BULK))
                or any(map(file.is_relative_to, self._included))
            ]

    def _follow(self, link: Path, real_files: list[Path]) -> None:
        """A link carries nothing that would not go anyway."""
        target = Path(os.path.realpath(link))
        if not target.is_relative_to(self.folder):
            self.left_out[link] = "a link that points outside the folder"
        elif copies := [link / file.relative_to(target) for file in real_files if file.is_relative_to(target)]:
            self.files += copies
        else:
            self.left_out[link] = "a link to something that stays"


def _reason_to_stay(path: Path, with_data: bool) -> str | None:
    name = path.name.lower()
    if name.startswith(".") and not _has_a_secrets_name(path):
        return "hidden"
    if name.endswith(DATA) and not with_data:
        return "data"
    if path.is_dir() and not path.is_symlink():
        if (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists() or name in GENERATED:
            return "an environment or cache"
    elif path.is_file() and not path.is_symlink() and path.stat().st_size > MAX_FILE_BYTES:
        return f"over {MAX_FILE_BYTES >> 20} MiB"
    return _reason_never_to_go(path)


def _reason_never_to_go(path: Path) -> str | None:
    if _has_a_secrets_name(path):
        return "a secret"
    if not path.name.isprintable():
        return "its name is not printable"
    if path.is_symlink() or path.is_dir():
        return None
    if not path.is_file():
        return "not a regular file"
    return "a secret" if path.suffix != ".py" and _SECRET_INSIDE.search(path.read_text("latin-1")) else None


def _has_a_secrets_name(path: Path) -> bool:
    name = path.name.lower()
    return SECRETS.match_file(name) and not (name.endswith(".py") or (path.is_dir() and any(path.glob("*.py"))))


def _ignored_by_git(folder: Path) -> set[Path] | None:
    """None where git has no say: it is not installed, the repository is another user's, or none takes this folder."""
    listing = ask_git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    if listing is None:
        return None
    ignored = {folder / name for name in listing.split("\0") if name}
    return None if folder in ignored else ignored


def _rules_in(folder: Path) -> _Rules:
    if not (file := folder / ".gitignore").is_file():
        return []
    return [(folder, GitIgnoreSpec.from_lines(file.read_text("utf-8-sig", "replace").splitlines()))]


def _rules_above(folder: Path) -> _Rules:
    """Those of the repository around it, unless that ignores the whole folder."""
    root = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), folder)
    rules = [rule for parent in folder.parents if parent.is_relative_to(root) for rule in _rules_in(parent)]
    return [] if _is_ignored(folder, rules) else rules


def _is_ignored(path: Path, rules: _Rules) -> bool:
    """The innermost .gitignore that speaks of it decides."""
    for folder, spec in rules:
        name = path.relative_to(folder).as_posix()
        if (verdict := spec.check_file(f"{name}/" if path.is_dir() else name).include) is not None:
            return verdict
    return False
