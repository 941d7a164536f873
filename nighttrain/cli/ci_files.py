"""The files that `--junit` and `--summary` ask for."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nighttrain.errors import InputError, NighttrainError
from nighttrain.results.junit import Case, junit_xml
from nighttrain.results.report import markdown


@dataclass(frozen=True)
class CiFiles:
    name: str
    junit: Path | None
    summary: Path | None

    def write(self, cases: Iterable[Case], text: Callable[[], str]) -> None:
        if self.junit:
            _write("--junit", self.junit, junit_xml(self.name, list(cases)))
        if self.summary:
            _write("--summary", self.summary, text().encode(errors="replace"))

    @contextlib.contextmanager
    def until_finished(self) -> Iterator[None]:
        """A wrong path is refused now, and no kill or refusal leaves an earlier run's green file behind."""
        self._write_error("It did not finish.")
        try:
            yield
        except NighttrainError as error:
            self._write_error(str(error))
            raise

    def _write_error(self, message: str) -> None:
        text = f"## {markdown.escape(self.name)} has no result\n\n{markdown.code_block(message)}\n"
        self.write([Case("run", "error", message)], lambda: text)


def _write(option: str, file: Path, content: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    except OSError as error:
        raise InputError(f"{option}: {file} cannot be written: {error.strerror}") from None
