"""Weights from the Hugging Face hub, at one commit for a whole run."""

import json
from pathlib import Path

from nighttrain.errors import InfrastructureError, InputError
from nighttrain.storage import Location, retry
from nighttrain.train.settings import HUB_URI

USUAL_FILES = ("model.safetensors", "pytorch_model.bin")


def pinned_revision(uri: str | None, run_folder: Location) -> str | None:
    """The run's first job asks the hub. Its later stages, retries and reruns get the same answer."""
    if uri is None or not HUB_URI.fullmatch(uri):
        return None
    file = run_folder / "weights_revisions.json"
    revisions: dict[str, str] = json.loads(retry(file.read_bytes)) if retry(file.exists) else {}
    if uri not in revisions:
        _, revisions[uri] = download(uri)
        retry(lambda: file.write_bytes(json.dumps(revisions).encode()))
    return revisions[uri]


def at_revision(uri: str, revision: str) -> str:
    return HUB_URI.sub(rf"hf://\g<repository>@{revision}/\g<file>", uri).removesuffix("/")


def download(uri: str) -> tuple[Path, str]:
    """Returns the file in the hub's cache, and its commit."""
    from huggingface_hub import errors, hf_hub_download

    parts = HUB_URI.fullmatch(uri)
    assert parts is not None
    names = [parts["file"]] if parts["file"] else USUAL_FILES
    failure: Exception = InputError(
        f"the hub has no {' or '.join(names)} at {uri}. Add the file's name, as in hf://owner/name/weights.pt."
    )
    for name in names:
        try:
            file = Path(hf_hub_download(parts["repository"], name, revision=parts["revision"]))
            return file, file.parents[name.count("/")].name  # the cache has a folder for each commit
        except errors.RemoteEntryNotFoundError:
            continue
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
            raise InputError(
                f"the hub has no {uri}. "
                "Check its name; if it is private or gated, set HF_TOKEN to a token that can read it."
            ) from error
        except OSError as error:  # the cache may still hold the next name
            failure = InfrastructureError(f"{uri} could not be fetched from the hub: {error}")
    raise failure
