"""The rows and attributes of GTF and GFF3 files, plain or compressed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from data.errors import InputError, require_file
from data.kernels import kernel

COLUMNS = {"contig": 0, "feature": 2, "start": 3, "end": 4, "strand": 6, "phase": 7, "attributes": 8}
_SPACE, _EQUALS, _SEMICOLON, _QUOTE = b' =;"'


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


@kernel(inline="always")
def _find(text: np.ndarray, at: int, end: int, wanted: int) -> int:
    while at < end and text[at] != wanted:
        at += 1
    return at


@kernel
def _find_values(text: np.ndarray, first: np.ndarray, keys: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (key, row, 2) with where each key's first value in a row starts and ends."""
    for row in range(len(first) - 1):
        at, end = np.int64(first[row]), np.int64(first[row + 1])
        out[:, row] = at
        while at < end:
            while at < end and (text[at] <= _SPACE or text[at] == _SEMICOLON):
                at += 1
            name = at
            while at < end and text[at] != _SPACE and text[at] != _EQUALS and text[at] != _SEMICOLON:
                at += 1
            size = at - name
            while at < end and (text[at] == _SPACE or text[at] == _EQUALS):
                at += 1
            quoted = at < end and text[at] == _QUOTE
            low = at + quoted
            high = _find(text, low, end, _QUOTE if quoted else _SEMICOLON)
            at = _find(text, high, end, _SEMICOLON)
            while high > low and text[high - 1] <= _SPACE:
                high -= 1
            for key in range(len(keys)):
                same = sizes[key] == size + (keys[key, sizes[key] - 1] == _EQUALS) and name + sizes[key] <= end
                for index in range(sizes[key] * same):
                    same &= text[name + index] == keys[key, index]
                if same and out[key, row, 0] == out[key, row, 1]:
                    out[key, row, 0], out[key, row, 1] = low, high


def attributes(text: pa.Array, keys: Sequence[str]) -> dict[str, pa.Array]:
    """For each key, the value of `key "value"`, `key value` or `key=value` in each row; null if absent or empty.

    A key that ends in `=` is found in GFF3's form alone.
    """
    _, first, content = text.buffers()
    first = np.frombuffer(first, np.int32, len(text) + 1, 4 * text.offset)
    names = np.array(keys, "S")
    edges = np.empty((len(keys), len(text), 2), np.int32)
    letters = names.view(np.uint8).reshape(len(keys), -1)
    _find_values(np.frombuffer(content, np.uint8), first, letters, np.strings.str_len(names), edges)

    def values(edges: np.ndarray) -> pa.Array:
        """Every other string of an array that has the rest of the text between them."""
        if (absent := edges[:, 0] == edges[:, 1]).all():
            return pa.nulls(len(text), pa.string())
        strings = pa.Array.from_buffers(pa.binary(), edges.size - 1, [None, pa.py_buffer(edges), content])
        return strings.take(pa.array(np.arange(0, edges.size, 2), mask=absent)).cast(pa.string())

    return dict(zip(keys, map(values, edges), strict=True))
