"""Survival curves, abundances and decay, each fitted in turn given the others.

Every locus is fitted twice: with its molecules exactly as annotated, and with curves that its terminal exons share.
The evidence for the two is then weighed. The more annotated ends a locus has, the more easily a wrong mixture of its
isoforms mimics any coverage, and so the first fit's prior probability is raised to the power of their number.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from data.ragged import offsets
from inference.learning.ends.coverage import (
    DEFAULT_VARIANCE,
    Coverage,
    Whole,
    fit_coverage,
    learn_variance,
    log_likelihood,
    survival_by_entry,
)
from inference.learning.ends.decay import DecayPrior, decay_evidence, learn_decay, posterior_decay
from inference.learning.ends.layout import ANNOTATED, BEYOND, KINDS, LONGEST, Layout
from inference.learning.ends.samples import Sample
from inference.learning.mixture import learn_weights
from models.geometry.survival import Chains, Curves, Pieces, curve_evidence, prior_curves, smooth

ROUNDS, LEARNING_ROUNDS = 5, 10
UNSEEN = 0.5  # fragments
TELLING = 20  # fragments that end in a terminal exon, from which it has a say in the priors
PSEUDO_EXONS = 10.0  # that behave as the default priors say
BEYOND_UNIT = 200  # bases


class EndPriors(NamedTuple):
    """Arrays are (5' or 3' end, kind of edge)."""

    steps: np.ndarray  # expected at all of an exon's edges of that kind; or beyond its ends, in each `BEYOND_UNIT`
    final: np.ndarray  # the probability that a step is the last
    as_annotated: float  # the proportion of loci whose molecules look exactly like their transcripts
    decay: DecayPrior
    bias_variance: float


DEFAULT_PRIORS = EndPriors(
    np.tile([0.7, 0.5, 1.5, 1.0], (2, 1)), np.tile([0.4, 0.4, 0.8, 0.8], (2, 1)), 0.5, DecayPrior(), DEFAULT_VARIANCE
)


class Fitted(NamedTuple):
    curves: Curves
    coverage: Coverage  # under those
    as_annotated: np.ndarray  # (locus,) the probability that its molecules are exactly its transcripts
    decay: np.ndarray  # (locus,)
    priors: EndPriors


class Edges(NamedTuple):
    """The outer edges of a layout's steps."""

    first: np.ndarray  # (terminal exon + 1,)
    cell: np.ndarray  # of the priors' arrays, flattened
    part: np.ndarray  # that each takes of its cell's expected steps

    def chains(self, priors: EndPriors) -> Chains:
        """Steps arise as a Poisson process."""
        hazard = -np.expm1(-priors.steps.ravel()[self.cell] * self.part)
        return Chains(self.first, hazard.astype(np.float32), priors.final.astype(np.float32).ravel()[self.cell])


def _edges(layout: Layout) -> Edges:
    steps = layout.steps
    weight, alike = (
        np.where(steps.kind == ANNOTATED, 1, layout.bases[steps.piece]),
        len(KINDS) * steps.exon + steps.kind,
    )
    part = weight / np.where(steps.kind == BEYOND, BEYOND_UNIT, np.bincount(alike, weight)[alike])
    return Edges(steps.first, len(KINDS) * layout.exon_end[steps.exon] + steps.kind, part)


def _pieces(whole: Whole, coverage: Coverage) -> Pieces:
    layout, piece = whole.layout, whole.layout.steps.piece
    background = (layout.by_piece(coverage.expected)[piece] - layout.by_step(coverage.expected)).clip(0)
    full = layout.by_step(coverage.expected / coverage.survival)
    return Pieces(layout.by_piece(coverage.counts)[piece], full, background, whole.shape[piece])


def _smooth_seen(
    layout: Layout, pieces: Pieces, chains: Chains, prior: Curves, weigh: bool
) -> tuple[Curves, np.ndarray]:
    """`smooth`, on the exons that are expected to have any fragments. The others keep their `prior` curves.

    If asked to `weigh` them, return also each exon's log evidence less that of its mean curve.
    """
    is_seen = np.add.reduceat(pieces.full * prior.survival, chains.first[:-1]) > UNSEEN
    at, curves, log_occam = np.flatnonzero(is_seen[layout.steps.exon]), np.array(prior), np.zeros(len(is_seen))
    if len(at):
        chains = Chains(offsets(np.diff(chains.first)[is_seen]), chains.hazard[at], chains.final[at])
        pieces = Pieces(*(values[at] for values in pieces))
        curves[:, at], log_evidence = smooth(pieces, chains, Curves(*curves[:, at]))
        if weigh:
            log_occam[is_seen] = log_evidence - curve_evidence(pieces, chains.first, Curves(*curves).survival[at])
    return Curves(*curves), log_occam


def _learn_steps(
    layout: Layout, edges: Edges, hazard: np.ndarray, pieces: Pieces, curves: Curves, weight: np.ndarray
) -> dict:
    """One step of EM for the priors `steps` and `final`, on the clearer exons. Each locus has this `weight`."""
    exon = layout.steps.exon
    fragments, others = (np.bincount(exon, values * curves.survival) for values in (pieces.full, pieces.background))
    weight = (weight[layout.exon_locus] * (fragments > np.maximum(others, TELLING)))[exon]

    def total(values: np.ndarray, default: np.ndarray | float) -> np.ndarray:
        return np.bincount(edges.cell, weight * values, 2 * len(KINDS)).reshape(2, -1) + PSEUDO_EXONS * default

    # An edge shows only whether the Poisson process has any event there.
    events = total(curves.stepped * -np.log1p(-hazard) / hazard, DEFAULT_PRIORS.steps)
    final = total(curves.ended, DEFAULT_PRIORS.final) / total(curves.stepped, 1)
    return {"steps": events / total(curves.reached * edges.part, 1), "final": final}


def _start(whole: Whole, sample: Sample, of_members: np.ndarray, decay: DecayPrior) -> Coverage:
    loci = whole.layout.loci
    abundance = np.where(loci.transcript >= 0, 1, 0.01).astype(np.float32)
    survival = survival_by_entry(whole.layout, of_members)
    return fit_coverage(whole, sample, survival, np.full(len(loci.start), decay.mean), abundance)


def _improve(whole: Whole, sample: Sample, coverage: Coverage, survival: np.ndarray, prior: DecayPrior) -> Coverage:
    return fit_coverage(
        whole, sample, survival, posterior_decay(decay_evidence(whole, coverage), prior), coverage.abundance
    )


def fit_curves(whole: Whole, sample: Sample, priors: EndPriors | None) -> Fitted:
    """The `priors` are learned too, if they are None."""
    layout, is_learning, priors = whole.layout, priors is None, priors or DEFAULT_PRIORS
    edges, step = _edges(layout), layout.members.step
    is_end = np.isin(layout.steps.kind, [ANNOTATED, LONGEST])
    ends = np.bincount(layout.exon_locus[layout.steps.exon], is_end, len(layout.loci.start)).clip(1)
    annotated = _start(whole, sample, layout.members.is_annotated, priors.decay)
    prior = prior_curves(chains := edges.chains(priors))
    coverage = _start(whole, sample, prior.survival[step], priors.decay)
    for rounds_left in reversed(range(LEARNING_ROUNDS if is_learning else ROUNDS)):
        whole = whole._replace(bias_variance=priors.bias_variance)
        curves, log_occam = _smooth_seen(
            layout, pieces := _pieces(whole, coverage), chains, prior, is_learning or not rounds_left
        )
        coverage = _improve(whole, sample, coverage, survival_by_entry(layout, curves.survival[step]), priors.decay)
        annotated = _improve(whole, sample, annotated, annotated.survival, priors.decay)
        if rounds_left and not is_learning:
            continue
        of_annotated = log_likelihood(whole, annotated)
        of_shared = log_likelihood(whole, coverage) + np.bincount(layout.exon_locus, log_occam, len(of_annotated))
        as_annotated = expit(of_annotated - of_shared + logit(priors.as_annotated**ends))
        if is_learning:
            priors = EndPriors(
                **_learn_steps(layout, edges, chains.hazard, pieces, curves, 1 - as_annotated),
                as_annotated=learn_weights(np.c_[of_annotated, of_shared][np.unique(layout.exon_locus)])[0],
                decay=learn_decay(decay_evidence(whole, coverage), priors.decay),
                bias_variance=learn_variance(whole, coverage),
            )
            prior = prior_curves(chains := edges.chains(priors))
    decay = as_annotated * annotated.decay + (1 - as_annotated) * coverage.decay
    return Fitted(curves, coverage, as_annotated, decay, priors)
