"""The way into someone's cluster. Credentials are found where Ray's own client finds them, and never stored."""

import json
import os
from pathlib import Path

from nighttrain.errors import InputError


def headers() -> dict[str, str]:
    given = _given_headers()
    has_authorization = any(name.lower() == "authorization" for name in given)
    token = None if has_authorization else _token()
    return given | ({"Authorization": f"Bearer {token}"} if token else {})


def _given_headers() -> dict[str, str]:
    try:
        given = json.loads(os.environ.get("RAY_JOB_HEADERS") or "{}")
    except ValueError:
        given = None
    if not isinstance(given, dict) or not all(isinstance(value, str) for value in given.values()):
        raise InputError('RAY_JOB_HEADERS must be a JSON object of strings, such as {"Cookie": "name=value"}')
    return {name: value.strip() for name, value in given.items()}


def _token() -> str | None:
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        return token.strip()
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    if not named and os.environ.get("RAY_AUTH_MODE", "").lower() != "token":
        return None  # the default file belongs to whichever cluster last needed it, and not to this address
    try:
        return Path(named or "~/.ray/auth_token").expanduser().read_text().strip()
    except OSError as error:
        if named:
            raise InputError(f"RAY_AUTH_TOKEN_PATH is {named}, which cannot be read: {error.strerror}") from None
        return None
