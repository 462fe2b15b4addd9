"""A whole genome as one array on disk, for analyses that look outside the annotated exons."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from data.contigs import match_contigs
from data.genome import read_fasta


class Genome(NamedTuple):
    path: Path
    extents: np.ndarray  # (contig, 2) within the file; empty for a chromosome that the FASTA lacks

    def bases(self, contig: int) -> np.ndarray:
        low, high = self.extents[contig]
        return np.fromfile(self.path, np.uint8, high - low, offset=low)


def store_genome(fasta: Path, contigs: list[str], path: Path) -> Genome:
    names, sizes = [], [0]
    with path.open("wb") as file:
        for name, codes in read_fasta(fasta):
            names.append(name)
            sizes.append(file.write(codes.data))
    found = match_contigs(contigs, names, str(fasta))
    first = np.cumsum(sizes)
    return Genome(path, np.c_[first[found], first[found + 1]] * (found >= 0)[:, None])
