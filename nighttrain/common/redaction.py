"""Keeps secrets out of whatever is stored, shown or sent, although the user's code or a library may print one."""

import contextlib
import json
import os
import re

MASK = "***"
SHORTEST_SECRET = 8  # anything shorter would also match innocent text
_SECRET_NAME = re.compile(
    r"(?:^|_)(?:TOKEN|SECRET|PASSWORD|PASSWD|KEY|APIKEY|AUTH_STRING|HEADERS|WEBHOOK)(?:_|$)", re.I
)
_NAMES_A_PLACE = re.compile(r"_(?:PATH|FILE|DIR|MODE)$", re.I)
_PASSWORD_IN_URL = re.compile(r"(?<=://)([^\s/:@]*:)[^\s/@]+(?=@)")
_TOKEN_IN_URL = re.compile(r"(https?://)[^\s/:@]+(?=@)")
_VALUE = r"[\w./+~%=-]{8,}"
_LABELLED = re.compile(
    r"((?:token|secret|passw(?:or)?d|api[_-]?key|access[_-]key|credential|signature|[?&]sig|[?&]key)=(?:'|\\?\"(?=\w))?"
    rf"|--(?:[a-z]+-)*(?:token|password|api-key) +|\bBearer +|authorization: *Basic +){_VALUE}",
    re.I,
)
KNOWN_TOKEN = re.compile(r"\b(?:hf_[A-Za-z0-9]{30,}|(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|pypi-AgE)[\w-]{20,})")

_registered: set[str] = set()


def is_secret_name(name: str) -> bool:
    """Of an environment variable."""
    return bool(_SECRET_NAME.search(name)) and not _NAMES_A_PLACE.search(name)


def keep_secret(value: str, shortest: int = SHORTEST_SECRET) -> None:
    """For a secret that does not come from an environment variable with a telling name."""
    if len(value.strip()) >= shortest:
        _registered.add(value.strip())


def redact(text: str) -> str:
    for secret in sorted(_secrets(), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return without_passwords(text)


def without_passwords(text: str) -> str:
    """Masks what shows by its form that it is a secret. Text that is JSON stays JSON."""
    for pattern in (_PASSWORD_IN_URL, _TOKEN_IN_URL, _LABELLED):
        text = pattern.sub(rf"\1{MASK}", text)
    return KNOWN_TOKEN.sub(MASK, text)


def _secrets() -> set[str]:
    found = {value for name, value in os.environ.items() if is_secret_name(name)}
    with contextlib.suppress(ValueError, AttributeError):
        for header in json.loads(os.environ.get("RAY_JOB_HEADERS", "{}")).values():
            found |= {header, header.rpartition(" ")[2]}
    return _registered | {secret.strip() for secret in found if len(secret.strip()) >= SHORTEST_SECRET}
