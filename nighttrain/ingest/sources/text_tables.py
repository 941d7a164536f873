"""Parses CSV, TSV, JSON Lines and list files as people save them. Every cell stays text: 007 is not 7."""

import csv
import io
import json
import re
from collections import Counter

import pyarrow as pa

from nighttrain.common.encoding import decode_text
from nighttrain.common.text import count
from nighttrain.errors import InputError
from nighttrain.ingest.sources.names import IMAGE_COLUMN, IMAGE_SUFFIXES, column_key, is_image

_DELIMITERS = "\t;|,"  # a comma comes last, since the others seldom stand inside a title
_SAMPLE_ROWS = 100
_PATH_FIRST = re.compile(rf"""["']?(.*?\.(?:{"|".join(IMAGE_SUFFIXES)}))["']?(?:\s+(.*))?""", re.IGNORECASE)


def parse_text_table(data: bytes, where: str) -> dict[str, pa.Array]:
    """Columns by name, with null for an empty cell. Without a header, the names are 1, 2, 3 and so on."""
    if (text := decode_text(data)) is None:
        raise InputError(f"{where} is not text in a known encoding: save it as CSV in UTF-8.")
    text = re.sub("[\0\x1a\ufeff]", "", text)  # padding, DOS's end-of-file mark, and joined files' marks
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
                f"{where}, line {line}: {len(row)} cells under {count(len(titles), 'column')}, in {row!r}. "
                "Put double quotes around a cell that holds the separator."
            )
    body = [row for row in rows[start:] if row != titles]
    last = max((at for at, row in enumerate(body[-4:]) if any(map(is_image, row))), default=3)
    if not any("/" in cell for row in body[-4:][last + 1 :] for cell in row[:1]):
        body = body[:-4] + body[-4:][: last + 1]  # without totals and remarks below the last image
    columns: dict[str, pa.Array] = {}
    for position, title in enumerate(titles):
        cells = pa.array([row[position] or None if position < len(row) else None for row in body], pa.string())
        if title in columns:
            columns[f"{title} {position + 1}"] = cells
        elif title or cells.null_count < len(cells):
            columns[title or str(position + 1)] = cells
    return columns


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
    if not (delimiter := _delimiter(text)):
        return _list_rows(text)
    text = re.sub(rf'(?<=[^"])" +(?=[{delimiter}\r\n]|\Z)', '"', text)  # a strict reader refuses these spaces
    csv.field_size_limit(2**31 - 1)
    # Strict, or a quote that is never closed would swallow every row after it.
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    lines: list[int] = []
    rows = []
    try:
        for row in reader:
            if reader.line_num > (lines[-1] if lines else 0) + 1 and _swallows_rows(row, delimiter):
                raise csv.Error(f"a quoted cell runs over the rows down to line {reader.line_num}")
            if any(cells := [cell.strip() for cell in row]):
                lines.append(reader.line_num)
                rows.append(cells)
    except csv.Error as error:
        raise InputError(
            f"{where}, after line {lines[-1] if lines else 0}: {error}. Close each double quote at the end of its "
            'cell, and write one inside a cell as "".'
        ) from error
    return lines, rows


def _delimiter(text: str) -> str | None:
    """Sniffed in the header, or in the first rows if there is none: titles above them would mislead."""
    lines = [line for line in text[:1_000_000].splitlines()[:_SAMPLE_ROWS] if line.strip(f'{_DELIMITERS}" ')] or [""]
    rough = [[cell.strip('" ') for cell in re.split(f"[{_DELIMITERS}]", line)] for line in lines]
    header = _header_position(rough)
    sample = lines[_first_data_row(rough) or 0 :][:20] if header is None else [lines[header]]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(re.sub(r'"[^"]*"|\'', "x", "\n".join(sample)), _DELIMITERS).delimiter
    except csv.Error:
        return None


def _swallows_rows(row: list[str], delimiter: str) -> bool:
    """Two stray quotes make one cell of all the rows between them."""
    inner = [line.split(delimiter) for cell in row for line in cell.splitlines()[1:]]
    alike = [cells for cells in inner if len(cells) == len(row)]
    return len(alike) > 2 or any(len(cells) > 1 and any(map(is_image, cells)) for cells in inner)


def _list_rows(text: str) -> tuple[list[int], list[list[str]]]:
    """Lines of a path and a label, with spaces between them, and perhaps within either."""
    lines = {number: line.strip() for number, line in enumerate(text.splitlines(), start=1)}
    lines = {number: line for number, line in lines.items() if line and not line.startswith("#")}
    rows = []
    for line in lines.values():
        path, rest = match.groups("") if (match := _PATH_FIRST.fullmatch(line)) else (line.split()[0], "")
        rows.append([path, *rest.split()] if match else line.split())
    if all(len(row) == 1 for row in rows) and all(len(line.split()) == 2 for line in lines.values()):
        rows = [line.split() for line in lines.values()]  # the label comes first
    if len({len(row) for row in [row for row in rows if is_image(row[0])] or rows}) > 1:
        rows = [[row[0], " ".join(row[1:])] for row in rows]
    return list(lines), [[cell.strip('"') for cell in row] for row in rows]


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
    if named := [
        at for at in above if any(IMAGE_COLUMN.fullmatch(column_key(cell)) or cell.lower() == "id" for cell in rows[at])
    ]:
        return named[0 if first is None else -1]
    if first is None:  # the rows hold bare ids, which have digits where a header has none
        top = next((at for at in above if _filled(rows[at]) >= usual), 0)
        return None if re.search(r"\d", rows[top][0]) else top
    return above[-1] if above else None
