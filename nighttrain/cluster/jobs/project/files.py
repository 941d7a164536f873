"""Which files of a folder go to the nodes: those that git tracks or would track, less secrets and data."""

import os
import re
import subprocess
from collections.abc import Collection
from pathlib import Path

from pathspec import GitIgnoreSpec

from nighttrain.common.redaction import KNOWN_TOKEN

MAX_FILE_BYTES = 10 << 20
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
GENERATED = ("__pycache__", "node_modules", "mlruns", "wandb")
_SECRET_INSIDE = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY|client-key-data:|(?i:aws_secret_access_key)\W+[\w/+]{40}"
    r"|setup_commands\W?:|\bwebhook\W+https?://"  # another settings file, or a cluster file
    f"|{KNOWN_TOKEN.pattern}"
)

_Rules = list[tuple[Path, GitIgnoreSpec]]


class FileSelection:
    def __init__(self, folder: Path, excluded: dict[Path, str]) -> None:
        """`excluded` has further files and folders that stay, each with its reason."""
        self.folder = folder.resolve()
        self.files: list[Path] = []
        self.left_out: dict[Path, str] = {}
        """Files and whole folders, each with its reason."""
        self._excluded = {path.resolve(): reason for path, reason in excluded.items()}
        self._links: list[Path] = []
        ignored = _ignored_by_git(self.folder)
        self._walk(self.folder, ignored, _rules_above(self.folder) if ignored is None else [])
        real_files = list(self.files)
        for link in self._links:
            self._follow(link, real_files)
        self.files.sort()

    def _walk(self, folder: Path, ignored: Collection[Path] | None, rules: _Rules) -> None:
        if folder != self.folder and (folder / ".git").exists():  # a submodule has rules of its own
            ignored, rules = _ignored_by_git(folder), []
        if ignored is None:
            rules = _rules_in(folder) + rules
        for path in sorted(folder.iterdir()):
            if path in (ignored or ()) or _is_ignored(path, rules):
                self.left_out[path] = "ignored by git"
            elif reason := self._excluded.get(path) or _reason_to_stay(path):
                self.left_out[path] = reason
            elif path.is_symlink():
                self._links.append(path)
            elif path.is_dir():
                self._walk(path, ignored, rules)
            else:
                self.files.append(path)

    def _follow(self, link: Path, real_files: list[Path]) -> None:
        """A link carries nothing that would not go anyway."""
        target = Path(os.path.realpath(link))
        if not target.is_relative_to(self.folder):
            self.left_out[link] = "a link that points outside the folder"
        elif copies := [link / file.relative_to(target) for file in real_files if file.is_relative_to(target)]:
            self.files += copies
        else:
            self.left_out[link] = "a link to something that stays"


def _reason_to_stay(path: Path) -> str | None:
    name = path.name.lower()
    if SECRETS.match_file(name) and not (name.endswith(".py") or (path.is_dir() and any(path.glob("*.py")))):
        return "a secret"
    if name.startswith("."):
        return "hidden"
    if not name.isprintable():
        return "its name is not printable"
    if name.endswith(DATA):
        return "data"
    if path.is_symlink():
        return None
    if path.is_dir():
        is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
        return "an environment or cache" if is_environment or name in GENERATED else None
    if not path.is_file():
        return "not a regular file"
    if path.stat().st_size > MAX_FILE_BYTES:
        return f"over {MAX_FILE_BYTES >> 20} MiB"
    return "a secret" if path.suffix != ".py" and _SECRET_INSIDE.search(path.read_text("latin-1")) else None


def _ignored_by_git(folder: Path) -> set[Path] | None:
    """None where git has no say: it is not installed, the repository is another user's, or none takes this folder."""
    command = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    try:
        listing = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    ignored = {folder / name for name in os.fsdecode(listing.stdout).split("\0") if name}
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
