"""Keeps notices until they are delivered, and incidents until they are resolved."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Iterator, Set

from pydantic import ValidationError

from nighttrain.common.home import home
from nighttrain.errors import InfrastructureError
from nighttrain.results.notice import Notice
from nighttrain.results.settings import NotifySettings
from nighttrain.storage import Location
from nighttrain.tasks.channels import PAGERS, WEBHOOK, Delivery, Undelivered, send


class Outbox:
    """A deployment's notices that are still due. They wait in its storage or, while that is down, in our home."""

    def __init__(self, storage: Location, deployment: str, settings: NotifySettings) -> None:
        self._settings = settings
        self._channels = [WEBHOOK, *settings.blocks] if settings.webhook else settings.blocks
        name, digest = deployment.replace("/", "-"), hashlib.sha256(storage.uri.encode()).hexdigest()[:16]
        nearby = Location(uri=str(home()))
        self._folders = [storage / "outbox" / name, nearby / "outbox" / digest / name]
        self._incident_folders = [storage / "incidents" / name, nearby / "incidents" / digest / name]
        self._new: list[tuple[Delivery, Location | None]] = []

    def put(self, notice: Notice) -> None:
        """A pager hears only of problems, and gets one incident for each."""
        for channel in self._channels:
            if not channel.startswith(PAGERS):
                self._queue(Delivery(channel=channel, notice=notice))
                continue
            known = {file.name: incident for file, incident in self._incidents(channel)}
            for key, summary in notice.problems.items():
                incident = known.get(key, f"nighttrain-{key}-{notice.run_id}")
                _store(self._incident_folders, f"{channel}/{key}", incident)
                about_it = notice.model_copy(update={"subject": summary})
                self._queue(Delivery(channel=channel, notice=about_it, incident=incident))

    def resolve(self, solved: Callable[[Set[str]], Set[str]]) -> None:
        """`solved` is given the keys of the open incidents, and returns those that are over."""
        found = [(one, *its) for one in self._channels if one.startswith(PAGERS) for its in self._incidents(one)]
        over = solved({file.name for _, file, _ in found})
        for channel, file, incident in found:
            if file.name in over and self._queue(Delivery(channel=channel, notice=None, incident=incident)):
                _delete(file)

    def deliver(self) -> list[str]:
        """Sends the oldest first, and returns a warning for each channel that failed."""
        troubles: dict[str, str] = {}
        earlier = self._earlier()
        last_word = {(one.channel, one.incident): one for one, _ in [*earlier, *self._new]}
        for due in (earlier, self._new):
            failed = set()  # an old notice that a channel refuses must not hold back tonight's
            for delivery, file in due:
                if delivery.channel in failed or delivery.channel not in self._channels:
                    continue
                try:
                    if not _is_outdated(delivery, last_word[delivery.channel, delivery.incident]):
                        send(delivery, self._settings)
                except Undelivered as error:
                    failed.add(delivery.channel)
                    troubles[delivery.channel] = f"{error}. The next run sends the notification again."
                    continue
                if file:
                    _delete(file)
        return list(troubles.values())

    def _queue(self, delivery: Delivery) -> Location | None:
        file = _store(self._folders, f"{time.time_ns()}.json", delivery.model_dump_json())
        self._new.append((delivery, file))
        return file

    def _incidents(self, channel: str) -> list[tuple[Location, str]]:
        """Each open incident has a file that is named after its problem, and holds the key that the service knows."""
        return list(_read([folder / channel for folder in self._incident_folders]))

    def _earlier(self) -> list[tuple[Delivery, Location | None]]:
        found: list[tuple[Delivery, Location | None]] = []
        tonights = {file for _, file in self._new}
        for file, text in _read(self._folders):
            if file not in tonights:
                with contextlib.suppress(ValidationError):
                    found.append((Delivery.model_validate_json(text), file))
        return found


def _is_outdated(delivery: Delivery, last_word: Delivery) -> bool:
    if delivery.incident:  # a trigger that arrived after its resolve would open the incident for good
        return delivery is not last_word
    # Earlier releases queued good news for pagers too.
    return delivery.channel.startswith(PAGERS) and bool(delivery.notice and delivery.notice.event == "recovered")


def _store(folders: list[Location], name: str, text: str) -> Location | None:
    """Writes to the first folder that works."""
    for folder in folders:
        with contextlib.suppress(InfrastructureError):
            (folder / name).write_bytes(text.encode())
            return folder / name
    return None


def _read(folders: list[Location]) -> Iterator[tuple[Location, str]]:
    files = []
    for folder in folders:
        with contextlib.suppress(InfrastructureError):
            files += folder.children()
    for file in sorted(files, key=lambda file: file.name):
        with contextlib.suppress(InfrastructureError, FileNotFoundError):
            yield file, file.read_bytes().decode(errors="replace")


def _delete(file: Location) -> None:
    with contextlib.suppress(InfrastructureError):
        file.delete_file()
