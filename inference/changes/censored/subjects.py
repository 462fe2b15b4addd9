"""A study's subjects, their relabellings, and its genes as the censored model takes them."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from inference.changes.censored.exons import Exons
from inference.changes.censored.permutations import arrangements, relabellings
from inference.changes.censored_gene import Bounds
from inference.changes.effects import LEVEL
from inference.changes.formulas.design import Design
from inference.engines.batching import stack
from inference.engines.padding import pad, pad_libraries, padded_libraries
from models.arrays import Gene

log = logging.getLogger("isopyro")

PER_GENE = 100  # relabellings for each gene tested, so that one gene alone can pass the correction
FEW = 2000  # relabellings, which settle most genes
HOPELESS = 0.02  # permutations are not tried if they can give no p-value under this
GC_UNIT = 0.1  # of the fraction of G and C, that gives its terms an sd of about 1


class Subjects(NamedTuple):
    group: np.ndarray  # (subject,)
    stratum: np.ndarray  # within which labels are exchanged
    cluster: np.ndarray  # a pair is one
    offset: np.ndarray
    covariates: np.ndarray  # (subject, covariate)
    bounds: Bounds
    labels: np.ndarray  # (relabelling, subject)
    seed: int
    least_p_value: float  # that the relabellings can give


def make_subjects(design: Design, log_size: np.ndarray, bounds: Bounds, genes: int, seed: int) -> Subjects:
    """Labels are exchanged within the design's other categories. One with only pairs and singletons is a pairing."""
    group = (design.sides > 0).astype(int)
    others = design.covariates.drop(columns=design.column)
    stratum = np.zeros(len(group), int)
    cluster = np.arange(len(group))
    columns = [np.zeros((len(group), 0))]
    for _, values in others.items():
        if values.dtype != "category":
            columns.append(((values - values.mean()) / values.std()).to_numpy()[:, None])
        elif values.value_counts().max() > 2:
            stratum = pd.factorize(stratum * len(group) + values.cat.codes.to_numpy())[0]
            columns.append(pd.get_dummies(values.cat.remove_unused_categories()).to_numpy(float)[:, 1:])
        else:
            cluster = pd.factorize(values)[0]
    paired = np.bincount(cluster)[cluster] > 1
    stratum = pd.factorize(np.where(paired, len(group) + cluster, stratum))[0]
    least = min((2 if 2 * group.sum() == len(group) else 1) / arrangements(group, stratum), 1)
    labels = relabellings(group, stratum, max(PER_GENE * genes, FEW), seed)[: 0 if least > HOPELESS else None]
    if least * genes > LEVEL:
        log.warning(
            "These samples are too few for permutations to give a p-value under %.2g, so %s. Use the "
            "default model instead.",
            least,
            "no gene can be significant" if least > HOPELESS else "only a change in many genes can be significant",
        )
    return Subjects(group, stratum, cluster, log_size, np.hstack(columns), bounds, labels, seed, least)


def log_level(exons: Exons, subjects: Subjects) -> float:
    """The log abundance that a gene's offsets take up."""
    return np.log(exons.counts.sum() / (np.exp(subjects.offset).sum() * exons.lengths.sum()))


def _covariates(exons: Exons, subjects: Subjects) -> np.ndarray:
    """(subject or 1, exon, covariate): GC and its square, where there are exons to spare, and the design's columns."""
    count, isoforms = exons.lengths.shape
    gc = np.nan_to_num(exons.gc - np.nanmean(exons.gc)) / GC_UNIT if np.isfinite(exons.gc).any() else np.zeros(count)
    by_exon = (np.c_[gc, gc**2 - (gc**2).mean()] * (count > isoforms + np.array([1, 2])))[None]
    if not subjects.covariates.size:
        return by_exon
    by_subject = np.repeat(pad_libraries(subjects.covariates, axis=0)[:, None], count, axis=1)
    return np.concatenate([np.repeat(by_exon, len(by_subject), axis=0), by_subject], axis=2)


def padded_genes(genes: list[Exons], subjects: Subjects, shape: tuple[int, ...]) -> Gene:
    """Stacked, with this many exons and isoforms, and with a free effect for each real isoform."""
    size = padded_libraries(len(subjects.group))

    def padded(exons: Exons) -> Gene:
        lengths, covariates = pad(exons.lengths, shape), _covariates(exons, subjects)
        lower, upper = subjects.bounds.of(exons.counts, subjects.group)
        return Gene(
            counts=pad(exons.counts, (size, shape[0])),
            lengths=lengths[None],
            offset=pad_libraries(subjects.offset + log_level(exons, subjects))[:, None],
            covariates=pad(covariates, (len(covariates), shape[0], covariates.shape[2])),
            group=pad_libraries(subjects.group * 1.0),
            free=np.diag(lengths.any(axis=0) * 1.0),
            lower=pad_libraries(lower, axis=0),
            upper=pad_libraries(upper, axis=0),
            sequenced=pad_libraries(np.ones(len(subjects.group))),
        )

    return stack(map(padded, genes))
