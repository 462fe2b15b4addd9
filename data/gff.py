"""The rows and attributes of GTF and GFF3 files, plain or compressed."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from data.errors import InputError, require_file

COLUMNS = {"contig": 0, "feature": 2, "start": 3, "end": 4, "strand": 6, "attributes": 8}


def _lines(path: Path) -> Iterator[pa.Array]:
    """Blocks of lines as bytes, up to the sequences that a GFF3 file may end with."""
    blocks = csv.open_csv(
        path,
        csv.ReadOptions(column_names=["line"], block_size=8 << 20, use_threads=False),
        csv.ParseOptions(delimiter="\x1f", quote_char=False),
        csv.ConvertOptions(column_types={"line": pa.binary()}),
    )
    for block in blocks:
        lines = block["line"]
        sequences = pc.index(pc.starts_with(lines, "##FASTA"), True).as_py()
        if sequences >= 0:
            yield lines[:sequences]
            return
        yield lines


def _split(lines: pa.Array, path: Path) -> pa.Table:
    fields = pc.split_pattern(lines, "\t", max_splits=8)
    remark = pc.match_substring_regex(lines, r"^(#|track |browser |\s*$)")
    short = lines.filter(pc.and_not(pc.less(pc.list_value_length(fields), 9), remark))
    if len(short):
        text = short[0].as_py()[:60].decode(errors="replace")
        raise InputError(
            f"annotation {path} is truncated or is not GTF or GFF3: "
            f"the line {text!r} does not have 9 tab-separated columns"
        )
    fields = fields.filter(pc.invert(remark)) if remark.true_count else fields
    return pa.table({name: pc.list_element(fields, index) for name, index in COLUMNS.items()})


def read_rows(path: Path) -> Iterator[pa.Table]:
    """Blocks of rows, with the `COLUMNS` as bytes."""
    try:
        for lines in _lines(require_file(path, "annotation")):
            yield _split(lines, path)
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"annotation {path} is truncated or is not GTF or GFF3: {error}") from error


def attribute(attributes: pa.Array, key: str) -> pa.Array:
    """The value of `key "value"`, `key value` or `key=value` in each row; null if absent or empty."""
    found = pc.extract_regex(attributes, rf'(?:^|;) *{key}[ =]+(?P<value>"[^"]*"|[^";]+(?:;|$))')
    text = pc.struct_field(found, "value").cast(pa.string())
    value = pc.ascii_trim(text, '"; \t')
    return pc.if_else(pc.equal(value, ""), None, value)
