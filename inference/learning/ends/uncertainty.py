"""What the abundance model is told of how uncertain the ends are. The errors along one curve go together."""

import numpy as np

from data.annotation.loci import Loci, isoforms_of
from data.assignment.exon_pieces import holding_pieces
from data.ragged import owners
from inference.learning.ends.curves import Fitted
from inference.learning.ends.layout import Layout
from inference.learning.priors import TELLING_BASES

TELLING_SHARE = 0.1  # of a gene, that must lack a terminal exon for that to tell isoforms apart


def _survival_sd(layout: Layout, fitted: Fitted) -> np.ndarray:
    """By step. A level between 0 and 1 was fitted to the very coverage that it predicts, and so is nearly free."""
    survival = fitted.curves.survival
    variance = fitted.curves.variance + (survival * (1 - survival)) ** 2
    return np.sqrt(variance * (1 - fitted.as_annotated[layout.exon_locus[layout.steps.exon]]))


def window_variances(layout: Layout, fitted: Fitted, loci: Loci) -> np.ndarray:
    """The relative variance of the expected count in each window of some other `loci`."""
    weight = fitted.coverage.abundance[layout.entries.isoform] * np.diff(layout.entries.passed)
    piece = holding_pieces(loci, layout.loci)[layout.loci.piece]
    window = np.append(loci.first_window[owners(loci.first_boundary)] + loci.window, loci.first_window[-1])[piece]
    entry, size = layout.members.entry % len(weight), loci.first_window[-1] + 1
    sd = np.bincount(window[entry], weight[entry] * _survival_sd(layout, fitted)[layout.members.step], size)
    mean = np.bincount(window, weight * fitted.coverage.survival.prod(axis=0), size)
    return np.minimum(sd / (mean + 1e-30), 1)[:-1] ** 2


def isoform_variances(layout: Layout, fitted: Fitted, loci: Loci) -> np.ndarray:
    """The relative variance of the fragments that tell each isoform of some other `loci` by its terminal exons.

    A window has one end of such a fragment, and so half of its error. This is the other half.
    """
    steps, members, abundance = layout.steps, layout.members, fitted.coverage.abundance
    near = layout.bases[steps.piece] * (steps.size - layout.bases[steps.piece] < TELLING_BASES)
    sd, mean = (
        np.bincount(steps.exon, near * values) for values in (_survival_sd(layout, fitted), fitted.curves.survival)
    )
    is_first = np.isin(members.step, steps.first)
    isoform = layout.entries.isoform[members.entry[is_first] % len(layout.entries.isoform)]
    exon = steps.exon[members.step[is_first]]
    gene = layout.loci.first_isoform[owners(layout.loci.first_isoform)] + layout.loci.family
    having = np.bincount(exon, (abundance / np.bincount(gene, abundance)[gene])[isoform])
    variance = (sd / mean / 2) ** 2 * (having < 1 - TELLING_SHARE)
    return np.bincount(isoforms_of(loci, layout.loci.transcript[isoform]), variance[exon], len(loci.length)) * 1.0
