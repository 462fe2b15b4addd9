"""Which unannotated junctions to accept."""

import numpy as np
import pandas as pd

from data.annotation.genome import NO_SEQUENCE, NOT_CANONICAL, motif_strands
from data.assignment.junctions import Junctions

MIN_INTRON, MAX_INTRON = 20, 1_000_000
# The least overhang in bases, reads, and share of the strongest junction at either of its sites.
CANONICAL, DOUBTFUL = (8, 3, 0.01), (20, 10, 0.1)
ALONE_READS = 5  # if only one of several libraries has it
WOBBLE, WOBBLE_SHARE = 10, 0.1  # a junction this close to a stronger one is taken for its misalignment
KEY = ["donor", "acceptor"]


def tabulate(seen: Junctions) -> pd.DataFrame:
    """One library's junctions, each once, with their share of the strongest at either site."""
    table = pd.DataFrame(seen._asdict()).groupby(KEY).agg({"reads": "sum", "overhang": "max", "plus": "sum"})
    strongest = np.maximum(*(table.reads.groupby(level=site).transform("max") for site in KEY))
    return table.assign(share=table.reads / strongest * (table.reads >= 2), libraries=1)


def merge(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return (
        pd.concat(tables)
        .groupby(KEY)
        .agg({"reads": "sum", "overhang": "max", "plus": "sum", "share": "max", "libraries": "sum"})
    )


def _wobbles(table: pd.DataFrame) -> np.ndarray:
    donor = table.donor.to_numpy()
    acceptor = table.acceptor.to_numpy()
    reads = table.reads.to_numpy()
    strongest = np.zeros(len(table))
    for step in range(1, min(20, len(table))):
        near = (donor[step:] - donor[:-step] <= WOBBLE) & (np.abs(acceptor[step:] - acceptor[:-step]) <= WOBBLE)
        strongest[step:] = np.maximum(strongest[step:], near * reads[:-step])
        strongest[:-step] = np.maximum(strongest[:-step], near * reads[step:])
    return reads < WOBBLE_SHARE * strongest


def accept(seen: pd.DataFrame, known: pd.DataFrame, bases: np.ndarray, libraries: int) -> pd.DataFrame:
    """The `known` junctions and the credible new ones: donor, acceptor, strand and `new`.

    A strand comes from the motif, else from the reads.
    """
    table = seen.reset_index()
    motif = motif_strands(bases, table.donor.to_numpy(), table.acceptor.to_numpy())
    voted = np.sign(table.plus) * (table.plus.abs() > table.reads / 3)
    table["strand"] = np.where(np.abs(motif) == 1, motif, voted).astype(int)
    doubtful = (motif == NOT_CANONICAL) | (table.strand * voted < 0) | ((motif == NO_SEQUENCE) & _wobbles(table))
    overhang, reads, share = np.where(doubtful.to_numpy()[:, None], DOUBTFUL, CANONICAL).T
    credible = (table.overhang >= overhang) & (table.reads >= reads) & (table.share >= share)
    credible &= (table.libraries >= min(2, libraries)) | (table.reads >= ALONE_READS)
    credible &= (table.acceptor - table.donor).between(MIN_INTRON, MAX_INTRON) & (table.strand * voted >= 0)
    credible &= ~seen.index.isin(pd.MultiIndex.from_frame(known[KEY]))
    return pd.concat(
        [known.assign(new=False), table.loc[credible, [*KEY, "strand"]].assign(new=True)], ignore_index=True
    )
