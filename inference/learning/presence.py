"""The Dirichlet prior on a gene's isoform shares, from whatever predicts them in the study itself.

    concentration_k = scale * K^power * softmax(x_k . coefficients)

for the K isoforms of a gene, with `PREDICTORS` x. The coefficients are fitted to the deep genes' shares, and the scale
and power to how far one isoform dominates each of those genes.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from data.annotation.features import TAGS
from data.annotation.loci import Loci
from data.annotation.transcripts import Annotation
from data.groups import totals
from data.ragged import offsets, owners

PREDICTORS = (
    "length",  # in logs, over the gene's longest
    "longest",
    "introns",  # in logs, over the gene's most
    "consensus",  # the log proportion of the gene's isoforms that have its rarest intron
    "truncated",  # its first and last exons that are inner exons of another transcript
    "uncrossed",  # if no read crosses one of its introns: the log of the reads that cross the gene's best
    "coding",  # it has a CDS
    "defective",  # its biotype says that it keeps an intron, is degraded, or has no known function
    *TAGS,
)
DEFECTIVE = "retained_intron|decay|processed_transcript|not_defined"
DEFAULT_CONCENTRATION = 0.5
MIN_CONCENTRATION = 0.03  # an isoform with less is as good as absent, and is only harder to sample
SCALES, POWERS = np.geomspace(0.1, 4, 40)[:, None, None], np.linspace(0, 1, 6)[:, None]
COEFFICIENT_SD = 1.0


class Presence(NamedTuple):
    coefficients: np.ndarray  # (predictor,)
    scale: float
    power: float


EVEN = Presence(np.zeros(len(PREDICTORS)), DEFAULT_CONCENTRATION, 1.0)


class Shares(NamedTuple):
    """Of the isoforms of deep genes that have several."""

    isoforms: np.ndarray  # (gene,)
    dominance: np.ndarray  # (gene,) the sum of squared shares
    share: np.ndarray  # (isoform,) gene by gene
    predictors: np.ndarray  # (isoform, predictor)


def predictors(annotation: Annotation, loci: Loci, crossing: pd.Series | None) -> np.ndarray:
    """(isoform, predictor), with zeros for unspliced RNA.

    `crossing` has the reads of all libraries, by the start and end of each intron, if those are known.
    """
    rows = loci.transcript[loci.transcript >= 0]
    transcripts = annotation.transcripts.iloc[rows]
    gene, count = pd.factorize(transcripts.family)[0], np.diff(annotation.first_exon)[rows] - 1
    introns = annotation.intron_table(rows)
    owner = introns.pop("transcript").to_numpy()
    reads = np.zeros(len(introns)) if crossing is None else crossing[pd.MultiIndex.from_frame(introns)].to_numpy()
    having = introns.groupby(["start", "end"]).start.transform("size").to_numpy()

    def of_isoform(values: np.ndarray, how: str, otherwise: float) -> np.ndarray:
        return pd.Series(values).groupby(owner).agg(how).reindex(range(len(rows)), fill_value=otherwise).to_numpy()

    def greatest(values: np.ndarray) -> np.ndarray:
        return pd.Series(values).groupby(gene).transform("max").to_numpy()

    is_first, is_last = np.diff(owner, prepend=-1) > 0, np.diff(owner, append=len(rows)) > 0
    truncated = (is_first & introns.start.isin(introns.start[~is_first])) * 1.0
    truncated += is_last & introns.end.isin(introns.end[~is_last])
    length = transcripts.length.to_numpy()
    columns = {
        "length": np.log(length / greatest(length)),
        "longest": length == greatest(length),
        "introns": np.log((count + 1) / greatest(count + 1)),
        "consensus": np.log(of_isoform(having, "min", 1) / np.bincount(gene)[gene]),
        "truncated": of_isoform(truncated.to_numpy(), "sum", 0),
        "uncrossed": (of_isoform(reads, "min", 1) == 0) * np.log1p(greatest(of_isoform(reads, "max", 0))),
        "coding": transcripts.coding_start.to_numpy() >= 0,
        "defective": transcripts.transcript_biotype.str.contains(DEFECTIVE, case=False).to_numpy(bool),
        **{tag: transcripts.tags.str.contains(tag).to_numpy(bool) for tag in TAGS},
    }
    found = np.zeros((len(loci.length), len(PREDICTORS)), np.float32)
    found[loci.transcript >= 0] = np.column_stack([columns[name] for name in PREDICTORS])
    return found


def concentrations(presence: Presence, predictors: np.ndarray, spliced: np.ndarray) -> np.ndarray:
    """(locus, isoform), from `predictors` (locus, isoform, predictor) and the genes of `models.arrays.Locus`."""
    odds = np.exp(predictors @ presence.coefficients)
    factor = presence.scale * spliced.sum(axis=2) ** presence.power / (np.einsum("lgk,lk->lg", spliced, odds) + 1e-30)
    return np.maximum(odds * np.einsum("lg,lgk->lk", factor, spliced), MIN_CONCENTRATION)


def learn_presence(found: Shares) -> Presence:
    """Under concentrations c that sum to C, a share averages c / C, and its square c (c + 1) / (C (C + 1))."""
    if not len(found.isoforms):
        return EVEN
    gene = owners(offsets(found.isoforms))

    def mean_shares(coefficients: np.ndarray) -> np.ndarray:
        odds = np.exp(found.predictors @ coefficients)
        return odds / totals(gene, odds)[gene]

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        mean, pull = mean_shares(coefficients), coefficients / COEFFICIENT_SD**2
        return pull @ coefficients / 2 - found.share @ np.log(mean), pull + (mean - found.share) @ found.predictors

    coefficients = minimize(loss, EVEN.coefficients, jac=True, method="L-BFGS-B").x
    total = SCALES * found.isoforms**POWERS
    expected = (total * totals(gene, mean_shares(coefficients) ** 2) + 1) / (total + 1)
    misfit = ((found.dominance - expected) ** 2).sum(axis=-1)
    misfit += 0.03 * (np.log(SCALES[..., 0] / EVEN.scale) ** 2 + (POWERS[:, 0] - EVEN.power) ** 2)
    scale, power = np.unravel_index(misfit.argmin(), misfit.shape)
    return Presence(coefficients, SCALES[scale].item(), POWERS[power].item())
