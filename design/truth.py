"""Possible truths of a study, drawn from what its pilot leaves open."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from data.groups import shares, totals
from design.beliefs import TYPICAL_DEGREES, Belief, Beliefs
from design.pilot import Pilot
from inference.changes.hierarchy import draw_rows, learn_shares, weigh_evidence
from inference.changes.preparation.measurements import Measured
from inference.engines.batching import seeds, take
from models.changes import ANY_EFFECT, KINDS, NO_EFFECT

SAMPLED_ROWS = 2048  # from which each draw learns how many rows change, and by how much
USAGE_NOISE = 0.7  # of the variance of an isoform's log odds, the part that is its own
MAX_VARIANCE = 4.0


class Truth(NamedTuple):
    """Of the rows of some genes."""

    genes: np.ndarray  # of the pilot
    rows: np.ndarray  # likewise
    gene: np.ndarray  # (row,) among `genes`
    level: np.ndarray  # (group, row) log molecules, on the pilot's scale
    gene_variance: np.ndarray  # (gene,)
    own_variance: np.ndarray  # (row,)


class Luck(NamedTuple):
    """Noise that all of a pilot's rows share, and that no number of rows can therefore reveal."""

    variances: float  # the true ones, over those that the pilot showed
    noise: float  # in the pilot's effects, over the usual


def _draw_luck(pilot: Pilot, unsteadiness: float, rng: np.random.Generator) -> Luck:
    degrees = len(pilot.matrix) - pilot.matrix.shape[1]
    variances = np.exp(rng.normal(0, np.sqrt(unsteadiness / degrees)))
    return Luck(variances, np.exp(rng.normal(-unsteadiness / 2, np.sqrt(unsteadiness))))


def _draw_table(
    belief: Belief, rows: np.ndarray, luck: Luck, has_effects: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The effects and variances of a table's `rows`. Those that the pilot could not test come from the prior."""
    contrasts = belief.rows._replace(uncertainty=belief.rows.uncertainty * np.float32(luck.noise))
    sample = take(contrasts, rng.integers(len(contrasts.level), size=min(len(contrasts.level), SAMPLED_ROWS)))
    if has_effects:
        kinds = np.r_[NO_EFFECT, KINDS]
        weights = learn_shares(weigh_evidence(sample, belief.variance_prior).log_factor, cautious=False)
    else:  # the same number of kinds needs no program of its own
        kinds = np.repeat(ANY_EFFECT, len(KINDS) + 1, axis=0)
        weights = np.ones(len(kinds))
    degrees, shallowest = np.exp(belief.variance_prior[:2])
    effect = rng.normal(*kinds[rng.choice(len(kinds), len(rows), p=weights / weights.sum())].T)
    variance = shallowest * degrees / rng.chisquare(degrees, len(rows))
    tested = belief.tested[rows]
    if len(at := (belief.tested.cumsum() - 1)[rows[tested]]):
        own = seeds(int(rng.integers(1 << 62)), 0, at)
        effect[tested], variance[tested] = draw_rows(take(contrasts, at), own, belief.variance_prior, kinds, weights)
    if belief.verdict:
        verdict = take(belief.verdict, at)
        effect[tested] = (rng.random(len(at)) < verdict.chance) * rng.normal(verdict.mean, np.sqrt(verdict.variance))
    return effect * has_effects, np.minimum(variance * luck.variances, MAX_VARIANCE)


def _draw_level(measured: Measured, shift: np.ndarray, variance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's mean log molecules, if its samples lie `shift` (row, library) from that and have this `variance`."""
    exposure = np.exp(measured.log_length + shift).sum(axis=1)
    molecules = rng.gamma(measured.fragments.sum(axis=1) + 0.01) / exposure
    return np.log(molecules + 1e-30) + rng.normal(-variance / 2, np.sqrt(variance / shift.shape[1]))


def _shares_by_group(share: np.ndarray, shift: np.ndarray, gene: np.ndarray) -> np.ndarray:
    """With their log odds moved by `shift` (group, row).

    The isoforms that change trade shares with each other; one alone takes from all the rest.
    """
    moved = expit(logit(share.clip(1e-9, 1 - 1e-9)) + shift)
    changed = np.count_nonzero(shift, axis=0) > 0
    traders = changed | (totals(gene, changed)[gene] == 1)
    held = totals(gene, share * traders) / (totals(gene, moved * traders) + 1e-30)
    return np.where(traders, moved * held[:, gene], share) + 1e-30


def draw_truth(pilot: Pilot, beliefs: Beliefs, genes: np.ndarray, rng: np.random.Generator) -> Truth:
    """For these `genes`, which are ascending."""
    tables = beliefs.tables
    rows = np.flatnonzero(np.isin(beliefs.gene, genes))
    gene = np.searchsorted(genes, beliefs.gene[rows])
    has_effects = beliefs.stated is None
    # The part of an effect by which each group lies from the pilot's mean.
    sides = np.array([[0.0], [1.0]]) - (pilot.treated.mean() if has_effects else 0)
    if tables is None:
        level = np.log(pilot.counts.counts[rows, 0] + 1e-30)
        variance = pilot.typical_sd**2 * TYPICAL_DEGREES / rng.chisquare(TYPICAL_DEGREES, len(genes))
    else:
        luck = _draw_luck(pilot, beliefs.unsteadiness, rng)
        effect, variance = _draw_table(beliefs.by_name[tables.coarsest], genes, luck, has_effects, rng)
        shift = np.outer(effect, sides[pilot.treated.astype(int)])
        level = _draw_level(tables.measured(tables.coarsest).rows(genes), shift, variance, rng)
    if beliefs.stated:
        effect = np.log(beliefs.stated.fold) * rng.choice([-1, 1], len(genes))
        effect *= rng.random(len(genes)) < beliefs.stated.share
    levels = (level + effect * sides)[:, gene]
    switch, own_variance = np.zeros((2, len(rows)))
    if tables is not None and beliefs.has_isoforms:
        if usage := beliefs.by_name.get("usage"):
            switch, own_variance = _draw_table(usage, rows, luck, has_effects, rng)
            switch *= usage.tested[rows]
        share = shares(gene, tables.measured("transcripts").rows(rows).molecules.mean(axis=1) + 1e-20)
        levels += np.log(_shares_by_group(share, switch * sides, gene))
    return Truth(genes, rows, gene, levels, variance, USAGE_NOISE * own_variance)
