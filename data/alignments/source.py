"""An alignment file of any kind, as a header and a stream of BAM bytes."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import pysam

from data.errors import InputError, require_file

_CONVERT = """
import sys, pysam
pysam.quickcheck(sys.argv[-1])  # a CRAM that was cut between containers lacks only its last one
pysam.view("-u", "--no-PG", *sys.argv[1:], catch_stdout=False)
"""
# All of htslib's fields but the bases and their qualities, so that a CRAM is read without its reference.
_FIELDS = ["--input-fmt-option", "required_fields=0x9ff", "--input-fmt-option", "decode_md=0"]


class Header(NamedTuple):
    contigs: list[str]
    lengths: list[int]
    is_bam: bool


def read_header(path: Path) -> Header:
    require_file(path, "alignment file")
    pysam.set_verbosity(0)
    try:
        with pysam.AlignmentFile(str(path.resolve()), check_sq=False) as file:
            header = Header(list(file.references), list(file.lengths), file.is_bam)
    except (OSError, ValueError, NotImplementedError) as error:
        raise InputError(f"{path} is truncated or is not BAM, SAM or CRAM: {error}") from error
    if not header.contigs:
        raise InputError(f"{path} names no chromosomes: its reads must be aligned to the genome")
    return header


@contextmanager
def bam_bytes(path: Path, header: Header) -> Iterator[IO[bytes]]:
    """The file itself if it is BAM; else what htslib makes of it, in a process of its own."""
    if header.is_bam:
        with path.open("rb") as stream:
            yield stream
        return
    command = [sys.executable, "-P", "-c", _CONVERT, *_FIELDS, str(path.resolve())]
    offline = os.environ | {"REF_PATH": os.devnull}  # so that htslib asks no server for a CRAM's reference
    with (
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=complaints, env=offline) as process,
    ):
        assert process.stdout is not None
        try:
            yield process.stdout
        finally:
            at_end = not process.stdout.read(1)
            if not at_end:
                process.kill()
            if process.wait() and at_end:
                complaints.seek(0)
                cause = complaints.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise InputError(f"it is truncated or corrupt ({cause})")
