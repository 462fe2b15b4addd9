"""Whether a library reads only the 3' ends of its molecules, and how far from those ends."""

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from data.annotation.loci import Loci
from data.assignment.placement import Placements
from data.ragged import offsets, owners
from inference.learning.assignments import every_option, thin
from models.geometry.ends import Ends, whole_molecules
from models.geometry.tags import REACH, Tags, weigh_tags

FRAGMENTS = 100_000
MIN_LOCI, MIN_FRAGMENTS, MIN_LENGTH = 10, 20, 800  # by which tags are known
GATHERED = 0.15  # the typical interquartile range of a locus's tags, over its length. Even coverage has nearly 0.5
BANDWIDTH = 15  # bases
STRAY_BASES = 2000  # over which a molecule's stray fragments lie


def _distances(loci: Loci, placed: Placements, ends: Ends) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each option's isoform, its distance to the most used 3' end and its strand. Unspliced RNA is out of reach."""
    isoform, left, right, options = every_option(loci, placed)
    distance = np.where(loci.strand[isoform] < 0, left - ends.inset[isoform, 0, 0], right - ends.inset[isoform, 1, 0])
    return isoform, np.where(loci.transcript[isoform] >= 0, distance, 1 << 30), options["sense"]


def tag_weights(loci: Loci, placed: Placements, ends: Ends, tags: Tags) -> np.ndarray:
    """The weight of each option of each fragment, end to end."""
    return weigh_tags(tags, *_distances(loci, placed, ends)[1:])


def learn_tags(loci: Loci, placed: Placements, sense: float) -> Tags | None:
    """None if the fragments lie all along their molecules. Each is taken to be of the isoform that ends nearest."""
    placed = thin(placed, FRAGMENTS, np.random.default_rng(0))
    if not len(placed.fragments):
        return None
    isoform, distance, _ = _distances(loci, placed, whole_molecules(loci))
    first = offsets(placed.fragments["last_option"] - placed.fragments["first_option"])[:-1]
    table = pd.DataFrame(
        {
            "locus": owners(placed.first_fragment),
            "distance": np.minimum.reduceat(distance, first).clip(0),
            "length": np.maximum.reduceat(loci.length[isoform] * (loci.transcript[isoform] >= 0), first),
        }
    ).query("length > 0")
    by_locus = table.groupby("locus")
    length = by_locus.length.median()
    spread = (by_locus.distance.quantile(0.75) - by_locus.distance.quantile(0.25)) / length
    spread = spread[(by_locus.size() >= MIN_FRAGMENTS) & (length >= MIN_LENGTH)]
    if len(spread) < MIN_LOCI or spread.median() > GATHERED:
        return None
    counts = np.bincount(table.distance.clip(upper=REACH), 1 / by_locus.distance.transform("size"), REACH + 1)
    stray = (counts[-1] + 0.01 * counts.sum()) / STRAY_BASES
    density = np.append(np.maximum(gaussian_filter1d(counts[:-1], BANDWIDTH), stray), stray)
    return Tags(sense, density / counts.sum())
