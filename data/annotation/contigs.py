"""Chromosome names, and one axis on which all chromosomes lie end to end."""

import re
from collections.abc import Sequence

import numpy as np

from data.errors import InputError, first_few

CONTIG_STRIDE = 1 << 32  # a position on the common axis is contig * CONTIG_STRIDE + 0-based coordinate
MAX_COORDINATE = (1 << 31) - 1  # the SAM specification's limit
CIRCULAR_OVERHANG = 10_000
_ORGANELLES = {
    "m": r"mt|mito|mtdna|(dmel_)?mitochondri(a|on|on_genome)|nc_012920\.1",
    "pt": r"pltd|plastid|chloroplast",
}


def bare_name(name: str) -> str:
    """What a chromosome's names at Ensembl, UCSC and the like have in common."""
    # UCSC's chr1_KI270706v1_random is the accession KI270706.1, and its chrUn_gl000220 is GL000220.1.
    if scaffold := re.fullmatch(r"chr[a-z\d]+_([a-z]{2,4}\d{6,})(?:v(\d+))?(_random|_alt|_fix)?", name.lower()):
        return f"{scaffold[1]}.{scaffold[2] or 1}"
    bare = name.lower().removeprefix("chr")
    return next((short for short, names in _ORGANELLES.items() if re.fullmatch(names, bare)), bare)


def match_contigs(annotated: Sequence[str], others: Sequence[str], source: str) -> np.ndarray:
    """For each annotated chromosome, its index among `others`, or -1.

    Names match exactly if they can, else by their `bare_name`.
    """
    exact = {name: index for index, name in enumerate(others)}
    taken = set(annotated)
    loose = {bare_name(name): index for index, name in enumerate(others) if name not in taken}
    found = np.array([exact[name] if name in exact else loose.get(bare_name(name), -1) for name in annotated], np.int64)
    if (found < 0).all():
        raise InputError(
            f"no chromosome name in {source} ({first_few(others)}) matches the annotation's ({first_few(annotated)})"
        )
    return found


def match_builds(
    annotated: Sequence[str], ends: np.ndarray, others: Sequence[str], lengths: Sequence[int], source: str
) -> np.ndarray:
    """As `match_contigs`, but refuse an annotation whose exons' `ends` lie beyond the chromosomes' `lengths`."""
    found = match_contigs(annotated, others, source)
    contig, end = np.divmod(ends, CONTIG_STRIDE)
    length = np.asarray(lengths)[found[contig]]
    # A gene that crosses the origin of a circular chromosome is written as running past its end.
    if len(beyond := np.flatnonzero((found[contig] >= 0) & (end > length + CIRCULAR_OVERHANG))):
        raise InputError(
            f"the annotation is of another genome build than {source}: it has an exon that ends at "
            f"{end[beyond[0]]:,} on chromosome {annotated[contig[beyond[0]]]}, which has {length[beyond[0]]:,} bases"
        )
    return found
