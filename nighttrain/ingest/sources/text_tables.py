"""Parses CSV, TSV, JSON Lines and list files as people save them. Every cell stays text: 007 is not 7."""

import csv
import io
import re
import statistics

import pyarrow as pa
import pyarrow.json

from nighttrain.common.encoding import decode_text
from nighttrain.common.text import count
from nighttrain.errors import InputError
from nighttrain.ingest.sources.names import IMAGE_COLUMN, IMAGE_SUFFIXES, column_key, is_image, suffix

_DELIMITERS = "\t;|,"  # a comma comes last, since the others seldom stand inside a title
_SAMPLE_ROWS = 100
_PATH_FIRST = re.compile(rf"""["']?(.*?\.(?:{"|".join(IMAGE_SUFFIXES)}))["']?(?:\s+(.*))?""", re.IGNORECASE)


def parse_text_table(data: bytes, where: str) -> dict[str, pa.Array]:
    """Columns by name, with null for an empty cell. Without a header, the names are 1, 2, 3 and so on."""
    if (text := decode_text(data)) is None:
        raise InputError(f"{where} is not text in a known encoding: save it as CSV in UTF-8.")
    text = re.sub("[\0\x1a\ufeff]", "", text)  # padding, DOS's end-of-file mark, and joined files' marks
    if text.lstrip().startswith("{") or suffix(where) == "jsonl":
        return _json_lines(text.encode(), where)
    lines, rows = _rows(text, where)
    if not rows:
        return {}
    top, is_header = _top(rows[:_SAMPLE_ROWS])
    start, titles = (top + 1, rows[top]) if is_header else (top, [""] * len(rows[top]))
    for line, row in zip(lines[start:], rows[start:], strict=True):
        if len(row) > len(titles) and any(row[len(titles) :]):
            raise InputError(
                f"{where}, line {line}: {len(row)} cells under {count(len(titles), 'column')}, in {row!r}. "
                "Put double quotes around a cell that holds the separator."
            )
    body = [row for row in rows[start:] if row != titles and not _is_total(row)]
    last = max((at for at, row in enumerate(body[-4:]) if any(map(is_image, row))), default=3)
    if not any("/" in cell for row in body[-4:][last + 1 :] for cell in row[:1]):
        body = body[:-4] + body[-4:][: last + 1]  # without remarks below the last image
    columns: dict[str, pa.Array] = {}
    for position, title in enumerate(titles):
        cells = pa.array([row[position] or None if position < len(row) else None for row in body], pa.string())
        if title in columns:
            columns[f"{title} {position + 1}"] = cells
        elif title or cells.null_count < len(cells):
            columns[title or str(position + 1)] = cells
    return columns


def _json_lines(data: bytes, where: str) -> dict[str, pa.Array]:
    try:
        table = pyarrow.json.read_json(pa.BufferReader(data), pyarrow.json.ReadOptions(block_size=len(data) + 1))
    except pa.ArrowInvalid as error:
        raise InputError(f"{where} cannot be read: {error}. Write one JSON object on each line, all alike.") from error
    return {name: table[name].combine_chunks() for name in table.column_names if not table[name].type.num_fields}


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
    top, is_header = _top([[cell.strip('" ') for cell in re.split(f"[{_DELIMITERS}]", line)] for line in lines])
    sample = lines[top : top + (1 if is_header else 20)]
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
    rows = [line.split() for line in lines.values()]
    is_even = len(set(map(len, rows))) == 1
    # Where a number or a label comes before the path, the spaces can only be between cells.
    if not (is_even and all(is_image(row[-1]) and (len(row) == 2 or row[0].isdigit()) for row in rows[1:])):
        matches = zip(map(_PATH_FIRST.fullmatch, lines.values()), rows, strict=True)
        rows = [[match[1], *(match[2] or "").split()] if match else row for match, row in matches]
    if len({len(row) for row in [row for row in rows if is_image(row[0])] or rows}) > 1:
        rows = [[row[0], " ".join(row[1:])] for row in rows]
    return list(lines), [[cell.strip('"') for cell in row] for row in rows]


def _is_total(row: list[str]) -> bool:
    return row[0].lower().rstrip(":") in ("total", "totals", "grand total", "sum") and not any(map(is_image, row))


def _top(rows: list[list[str]]) -> tuple[int, bool]:
    """Where the table starts, below any titles and comments; and whether it starts with a header."""
    filled = [len(row) - row.count("") for row in rows]
    usual = max(statistics.multimode(filled))
    wide = [at for at, cells in enumerate(filled) if cells >= min(2, usual)]
    first = next((at for at in wide if any(map(is_image, rows[at]))), None)
    above = [at for at in wide if first is None or at < first]
    named = [at for at in above if any(IMAGE_COLUMN.fullmatch(key) or key == "id" for key in map(column_key, rows[at]))]
    if first is not None:
        return (named or above or [first])[-1], bool(above)
    top = (named or [at for at in above if filled[at] >= usual])[0]
    return top, bool(named) or not re.search(r"\d", rows[top][0])  # bare ids have digits where a header has none
