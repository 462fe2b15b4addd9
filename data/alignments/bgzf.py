"""The BGZF container of BAM files (SAM specification, section 4.1), inflated by libdeflate."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

import numpy as np
from deflate import _deflate
from llvmlite.binding import load_library_permanently
from numba import types

from data.errors import InputError
from data.kernels import kernel

READ_BYTES = 1 << 20
MAX_BLOCK = 1 << 16
END_MARKER = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")

# The wheel's Python functions take the GIL back after every 64 kB block, which stalls the reader
# whenever another thread runs Python. Its C functions need no GIL.
load_library_permanently(_deflate.__file__)
_open = types.ExternalFunction("libdeflate_alloc_decompressor", types.uintp())
_close = types.ExternalFunction("libdeflate_free_decompressor", types.void(types.uintp))
_gunzip = types.ExternalFunction("libdeflate_gzip_decompress", types.int32(*[types.uintp] * 6))


@kernel
def _two_bytes(raw: np.ndarray, at: int) -> int:
    return int(raw[at]) + 256 * int(raw[at + 1])


@kernel
def _find_blocks(raw: np.ndarray, packed: np.ndarray, inflated: np.ndarray) -> int:
    """Fill the offsets of the whole blocks in `raw`. Return their number, or -1 if one is malformed."""
    count = 0
    while packed[count] + 12 <= len(raw):
        at = packed[count]
        if raw[at] != 31 or raw[at + 1] != 139 or not raw[at + 3] & 4:
            return -1
        field = at + 12
        header_end = at + 12 + _two_bytes(raw, at + 10)
        size = 0
        if header_end > len(raw):
            break
        while field + 6 <= header_end:
            if raw[field] == ord("B") and raw[field + 1] == ord("C"):
                size = _two_bytes(raw, field + 4) + 1
            field += 4 + _two_bytes(raw, field + 2)
        if size < len(END_MARKER):
            return -1
        if at + size > len(raw):
            break
        content = _two_bytes(raw, at + size - 4) + (_two_bytes(raw, at + size - 2) << 16)
        if content > MAX_BLOCK:
            return -1
        packed[count + 1], inflated[count + 1] = at + size, inflated[count] + content
        count += 1
    return count


@kernel
def _inflate_into(raw: np.ndarray, packed: np.ndarray, inflated: np.ndarray, out: np.ndarray) -> bool:
    """True if every block has the length and checksum that it states."""
    state, failed = _open(), 0
    for block in range(len(packed) - 1):
        source = raw[packed[block] : packed[block + 1]]
        target = out[inflated[block] : inflated[block + 1]]
        failed |= _gunzip(state, source.ctypes.data, len(source), target.ctypes.data, len(target), 0)
    _close(state)
    return failed == 0


def _inflate(raw: np.ndarray, packed: np.ndarray, inflated: np.ndarray) -> np.ndarray:
    out = np.empty(inflated[-1], np.uint8)
    if not _inflate_into(raw, packed, inflated, out):
        raise InputError("a compressed block is corrupt")
    return out


def _whole_blocks(stream: IO[bytes]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Stretches of the stream, with their blocks' offsets before and after inflating."""
    rest = last = b""
    while fresh := stream.read(READ_BYTES):
        raw = np.frombuffer(rest + fresh, np.uint8)
        packed, inflated = np.zeros((2, len(raw) // len(END_MARKER) + 2), np.int64)
        count = _find_blocks(raw, packed, inflated)
        if count < 0:
            raise InputError("a compressed block is corrupt")
        yield raw, packed[: count + 1], inflated[: count + 1]
        rest = raw[packed[count] :].tobytes()
        last = raw[-len(END_MARKER) :].tobytes()
    if rest or last != END_MARKER:
        raise InputError("the file is truncated")


def inflate(stream: IO[bytes], threads: int) -> Iterator[np.ndarray]:
    """The stream's content, in order, as byte arrays. `threads` counts the caller's own."""
    if threads == 1:
        yield from (_inflate(*stretch) for stretch in _whole_blocks(stream))
        return
    pending: deque[Future[np.ndarray]] = deque()
    with ThreadPoolExecutor(threads - 1) as pool:
        for stretch in _whole_blocks(stream):
            pending.append(pool.submit(_inflate, *stretch))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
