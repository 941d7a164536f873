"""Parses CSV, TSV and JSON Lines as people and spreadsheets save them. Every cell stays text: 007 is not 7."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from itertools import islice

import charset_normalizer
import pyarrow as pa

from nighttrain.errors import InputError
from nighttrain.ingest.sources.names import IMAGE_COLUMNS, column_key, counted, is_image

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 100
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's mark, with which it starts
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def parse_text_table(data: bytes, where: str, notes: list[str]) -> dict[str, pa.Array]:
    """Columns by name, with null for an empty cell. Without a header, the names are 1, 2, 3 and so on."""
    text = _decode(data, where, notes).replace("\0", "").rstrip("\x1a")  # padding, and DOS's end-of-file mark
    if text.lstrip().startswith("{"):
        return _json_lines(text, where)
    lines, rows = _rows(text, where)
    if not rows:
        return {}
    header = _header_position(rows[:_SAMPLE_ROWS])
    start = _first_data_row(rows[:_SAMPLE_ROWS]) or 0 if header is None else header + 1
    titles = [""] * len(rows[start]) if header is None else rows[header]
    for line, row in zip(lines[start:], rows[start:], strict=True):
        if len(row) > len(titles) and any(row[len(titles) :]):
            raise InputError(
                f"{where}, line {line}: {len(row)} cells under {counted(len(titles), 'column')}, in {row!r}. "
                "Put double quotes around a cell that holds the separator."
            )
    body = _without_footer([row for row in rows[start:] if row != titles], where, notes)
    columns: dict[str, pa.Array] = {}
    for position, title in enumerate(titles):
        cells = pa.array([row[position] or None if position < len(row) else None for row in body], pa.string())
        if title in columns:
            columns[f"{title} {position + 1}"] = cells
        elif title or cells.null_count < len(cells):
            columns[title or str(position + 1)] = cells
    return columns


def _decode(data: bytes, where: str, notes: list[str]) -> str:
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding).replace("\ufeff", "")
    except UnicodeDecodeError:
        pass
    # Western text has lone accents, too few for detection; other scripts have whole words outside ASCII.
    guess = charset_normalizer.from_bytes(data).best() if re.search(rb"[\x80-\xff]{3}", data) else None
    for encoding in [guess.encoding] if guess else ["cp1252", "mac_roman"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        notes.append(f"{where} is not UTF-8, and was read as {encoding}. If names look wrong, save it as UTF-8.")
        return text
    raise InputError(f"{where} is not text in a known encoding: save it as CSV in UTF-8.")


def _json_lines(text: str, where: str) -> dict[str, pa.Array]:
    records = []
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            record = json.loads(line.strip() or "{}", parse_int=str, parse_float=str)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{where}, line {number} is not a JSON object: write one whole object on each line.")
        if record:
            records.append(record)
    columns = {key: [record.get(key) for record in records] for key in {key: 0 for row in records for key in row}}
    return {
        key: pa.array([None if value is None else str(value).strip() or None for value in values], pa.string())
        for key, values in columns.items()
        if not any(isinstance(value, list | dict) for value in values)
    }


def _rows(text: str, where: str) -> tuple[list[int], list[list[str]]]:
    """The rows that are not empty, and the line on which each ends."""
    delimiter = max(_DELIMITERS, key=lambda candidate: _fit(text, candidate))
    # Strict, or a quote that is never closed would swallow every row after it.
    reader = csv.reader(_lines(text, delimiter), delimiter=delimiter, skipinitialspace=True, strict=True)
    lines: list[int] = []
    rows = []
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                lines.append(reader.line_num)
                rows.append(cells)
    except csv.Error as error:
        raise InputError(
            f"{where}, after line {lines[-1] if lines else 0}: {error}. Close each double quote at the end of its "
            'cell, and write one inside a cell as "".'
        ) from error
    return lines, rows


def _lines(text: str, delimiter: str) -> io.StringIO:
    """Without the spaces after a closing quote, which a strict reader refuses."""
    return io.StringIO(re.sub(rf'(?<=[^"])" +(?=[{delimiter}\r\n]|\Z)', '"', text), newline="")


def _fit(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows this delimiter cuts an image's name out of, and how many it cuts alike."""
    try:
        sample = io.StringIO(text[:100_000], newline="")
        rows = list(islice(csv.reader(sample, delimiter=delimiter, skipinitialspace=True), _SAMPLE_ROWS))
    except csv.Error:
        return -1, -1
    cut = [row for row in rows if len(row) > 1]
    alike = max(Counter(map(len, cut)).values(), default=0)
    return sum(any(is_image(cell.strip()) for cell in row) for row in cut), alike


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _usual_filling(rows: list[list[str]]) -> int:
    counts = Counter(map(_filled, rows))
    return max(counts, key=lambda filled: (counts[filled], filled))


def _first_data_row(rows: list[list[str]]) -> int | None:
    least = min(2, _usual_filling(rows))
    return next((at for at, row in enumerate(rows) if _filled(row) >= least and any(map(is_image, row))), None)


def _header_position(rows: list[list[str]]) -> int | None:
    """Passes over titles and comments. None if the data starts without a header."""
    first = _first_data_row(rows)
    usual = _usual_filling(rows)
    above = [at for at, row in enumerate(rows[:first]) if _filled(row) >= min(2, usual) and not any(map(is_image, row))]
    if named := [at for at in above if any(column_key(cell) in IMAGE_COLUMNS for cell in rows[at])]:
        return named[0 if first is None else -1]
    if first is None:
        return next((at for at in above if _filled(rows[at]) >= usual), 0)
    return above[-1] if above else None


def _without_footer(rows: list[list[str]], where: str, notes: list[str]) -> list[list[str]]:
    """Drops the totals or remarks below a table whose rows name image files."""
    end = len(rows)
    while end and len(rows) - end <= 3 and not any(is_image(cell) or "/" in cell for cell in rows[end - 1]):
        end -= 1
    if 0 < len(rows) - end <= 3 and end and all(any(map(is_image, row)) for row in rows[:end][-3:]):
        notes.append(f"Left out {counted(len(rows) - end, 'row')} at the end of {where} for naming no image.")
        return rows[:end]
    return rows
