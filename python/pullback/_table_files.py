"""Reads a Parquet file or a workbook for the library, which runs `main` in a process of its own.

The rows go to standard output as JSON Lines, each a list of cells. Standard error gets notes, or
as its last line the cause of a failure. See src/data/table_files.cpp.
"""

import datetime
import json
import sys
import warnings
from collections.abc import Iterator
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

from pullback._data import cell

EXCEL_ROWS = 1 << 20


def partition_of(part: Path, folder: Path) -> dict[str, str]:
    """The columns that folders such as "year=2024" stand for."""
    pairs = (name.split("=", 1) for name in part.relative_to(folder).parts[:-1])
    return {unquote(k): unquote(v).replace("__HIVE_DEFAULT_PARTITION__", "") for k, v in pairs}


def parquet_batches(file: BinaryIO, partition: dict[str, str]) -> Iterator[Any]:
    """The rows of one file, about a megabyte at a time. There is at least one batch."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    reader = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
    schema, sizes = reader.schema_arrow, reader.metadata
    # pandas stores its index last, where the labels are looked for.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    order = sorted(range(len(schema)), key=lambda i: schema.names[i] not in index)
    constants = {name: value for name, value in partition.items() if name not in schema.names}

    def completed(batch: Any) -> Any:
        columns = [pa.repeat(value, len(batch)) for value in constants.values()]
        names = [*constants, *(schema.names[i] for i in order)]
        return pa.table(columns + [batch.column(i) for i in order], names=names)

    yield completed(schema.empty_table())
    for number in range(sizes.num_row_groups):
        group = sizes.row_group(number)
        rows = min(4096, 1 + (group.num_rows << 20) // max(group.total_byte_size, 1))
        yield from map(completed, reader.iter_batches(rows, [number], use_threads=False))


def write_parquet(path: str, *parts: str) -> None:
    write_rows = import_module("pullback._core")._write_json_rows  # The stubs leave it out.
    names: list[str] = []
    for part in map(Path, parts):
        is_part = part != Path(path)
        try:
            with part.open("rb") as file:
                for batch in parquet_batches(
                    file, partition_of(part, Path(path)) if is_part else {}
                ):
                    if not names:
                        names = batch.column_names
                        print(json.dumps(names), flush=True)
                    if sorted(batch.column_names) != sorted(names):
                        odd = sorted(set(batch.column_names) ^ set(names))
                        raise ValueError(f"its columns differ from the first part's in {odd}")
                    ordered = batch if batch.column_names == names else batch.select(names)
                    write_rows(ordered, sys.stdout.buffer.write)
        except ImportError:
            raise
        except Exception as error:
            place = f"{part.relative_to(path)}: " if is_part else ""
            raise ValueError(f"{place}{error}") from error


def is_table(sheet: Any) -> bool:
    """Whether a sheet starts with more than a title or a few remarks."""
    sheet.reset_dimensions()  # Some programs store wrong ones.
    rows = islice(sheet.iter_rows(values_only=True), 100)
    return sum(sum(value is not None for value in row) > 1 for row in rows) > 1


def choose_sheet(book: Any, name: str, option: str) -> Any:
    def listed(sheets: list[Any]) -> str:
        return ", ".join(f'"{sheet.title}"' for sheet in sheets)

    if name:
        found = [sheet for sheet in book.worksheets if sheet.title.casefold() == name.casefold()]
        if not found:
            raise ValueError(f'no sheet is named "{name}"; there are {listed(book.worksheets)}')
        return found[0]
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    found = [sheet for sheet in visible if is_table(sheet)]
    found = found or [sheet for sheet in visible if any(islice(sheet.values, 100))] or visible[:1]
    if len(found) != 1:
        raise ValueError(f"it has the sheets {listed(found)}; choose one with {option}")
    if len(book.worksheets) > 1:
        print(
            f"note: the sheet {listed(found)} is read, since no other shows a table",
            file=sys.stderr,
        )
    return found[0]


def sheet_rows(sheet: Any, with_formulas: Iterator[Any]) -> Iterator[list[Any]]:
    """The stored values. A formula that no spreadsheet has computed stays as it is written."""
    sheet.reset_dimensions()
    passed = 0
    for number, row in enumerate(sheet.iter_rows()):
        if number == EXCEL_ROWS:
            raise ValueError(f"the sheet has more than {EXCEL_ROWS} rows")
        values = [one.value for one in row]
        # Only a cell that is in the file has a place, and such a formula's type is that of numbers.
        blank = [
            i
            for i, c in enumerate(row)
            if c.value is None and c.data_type == "n" and hasattr(c, "row")
        ]
        if blank:
            written = next(islice(with_formulas, number - passed, None))
            passed = number + 1
            for i in blank:
                values[i] = getattr(written[i], "text", written[i])
        while values and values[-1] is None:
            values.pop()
        yield values


def write_workbook(path: str, name: str, option: str) -> None:
    from openpyxl import load_workbook

    def formulas(title: str) -> Iterator[Any]:
        with open(path, "rb") as again:
            same = load_workbook(again, read_only=True, keep_links=False)[title]
            same.reset_dimensions()
            yield from same.values

    def spelled(value: Any) -> str:
        return (
            f"PT{value.total_seconds():g}S"
            if isinstance(value, datetime.timedelta)
            else cell(value)
        )

    with open(path, "rb") as file:
        book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheet = choose_sheet(book, name, option)
        encode = json.JSONEncoder(default=spelled).encode
        for row in sheet_rows(sheet, formulas(sheet.title)):
            print(encode(row))


def main(advice: str, kind: str, path: str, *arguments: str) -> None:
    warnings.simplefilter("ignore")  # They are about styles and charts.
    try:
        if kind == "parquet":
            write_parquet(path, *arguments)
        else:
            write_workbook(path, *arguments)
    except ImportError as error:
        sys.exit(f"{sys.executable} lacks {error.name}; {advice}")
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        sys.exit(cause if type(error) is ValueError else f"it is damaged: {cause}")
