"""What featureCounts counted, from the command on its table's first line."""

import re
from typing import NamedTuple

from data.errors import InputError
from data.tables.matrix import Matrix

PLACE_COLUMNS = {"chr": "contig", "chrom": "contig", "start": "start", "end": "end", "strand": "strand"}
COLUMNS = (*PLACE_COLUMNS, "length")  # that describe a row, and are no sample's
# With any of these, a read is not counted once in every exon that it touches.
_PARTIAL = ("--fraction", "--largestOverlap", "--read2pos", "--splitOnly", "--nonSplitOnly", "--fracOverlap")


class Command(NamedTuple):
    version: tuple[int, ...]
    flags: frozenset[str]

    @property
    def counts_mates(self) -> bool:
        """Whether each mate of a pair was counted. Before 2.0.2, -p alone counted pairs."""
        return "-p" in self.flags and "--countReadPairs" not in self.flags and self.version >= (2, 0, 2)

    @property
    def may_count_mates(self) -> bool:
        """Before 2.0.2, paired reads were taken without -p too, and then each mate was counted."""
        return "-p" not in self.flags and self.version < (2, 0, 2)


def read_command(matrix: Matrix) -> Command | None:
    if not (found := re.search(r"featureCounts v(\d+)\.(\d+)\.(\d+).*Command:(.*)", matrix.title)):
        return None
    words = found[4].replace('"', " ").split()
    joined = (f"-{letter}" for word in words if re.fullmatch("-[pfOMBCPLJ]+", word) for letter in word[1:])
    return Command(tuple(map(int, found.groups()[:3])), frozenset([*(word.split("=")[0] for word in words), *joined]))


def require_every_overlap(command: Command, name: str) -> None:
    """Refuse an exon table that leaves out reads, or parts of reads, that lie in several exons."""
    wrong = [f"with {flag}" for flag in _PARTIAL if flag in command.flags] if "-O" in command.flags else ["without -O"]
    if wrong:
        raise InputError(f"{name} was made {wrong[0]}: run featureCounts with -f -O, and -p --countReadPairs for pairs")


def mates_counted(matrix: Matrix) -> int:
    """How many times a table by gene has each fragment."""
    command = read_command(matrix)
    return 2 if command and command.counts_mates else 1
