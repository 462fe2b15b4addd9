"""Possible truths of a study, drawn from what its pilot leaves open."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from data.groups import shares, totals
from design.future.calibration import Inflation, pilot_inflation
from design.future.expression import Latent, draw_from_prior, random_seeds
from design.pilots.pilot import Pilot
from design.pilots.pilot_posterior import PilotPosterior, TablePosterior
from inference.changes.default.priors import integrator, learn_effects, with_any_effect
from inference.changes.preparation.measurements import Measured
from inference.changes.programs import posterior_draws
from inference.engines.batching import take
from inference.running.methods import Method
from models.arrays import Contrast

SAMPLED_ROWS = 2048  # from which each draw learns how many rows change, and by how much
MAX_VARIANCE = 4.0


class Truth(NamedTuple):
    """Of the rows of some genes."""

    genes: np.ndarray  # of the pilot
    rows: np.ndarray  # likewise
    gene: np.ndarray  # (row,) among `genes`
    level: np.ndarray  # (group, row) log molecules, on the pilot's scale
    of_genes: Latent  # the model's latent variables (gene, ...), from which new samples are drawn
    of_isoforms: Latent | None  # likewise (row, ...), for the noise that moves shares


def _noisier(rows: Contrast, factor: float) -> Contrast:
    """With the variance of each estimate times a `factor`."""
    return rows._replace(information=rows.information / np.float32(factor))


def _draw_table(
    method: Method,
    table: TablePosterior,
    rows: np.ndarray,
    inflation: Inflation,
    has_effects: bool,
    rng: np.random.Generator,
) -> Latent:
    """The latent variables of a table's `rows`. Those that the pilot could not test come from the prior."""
    priors = with_any_effect(table.priors)
    if has_effects:
        sample = take(table.rows, rng.integers(len(table.rows.level), size=min(len(table.rows.level), SAMPLED_ROWS)))
        priors = learn_effects(method, _noisier(sample, inflation.effect_noise), table.priors, for_calls=False)
    latent = draw_from_prior(method, priors if has_effects else table.priors, len(rows), rng)
    tested = table.tested[rows]
    if len(at := (table.tested.cumsum() - 1)[rows[tested]]):
        seen = _noisier(take(table.rows, at), inflation.effect_noise)
        for name, values in posterior_draws(integrator(method), seen, priors, random_seeds(len(at), rng)).items():
            latent[name][tested] = values
    if table.effect:
        effect = take(table.effect, at)
        changes = rng.random(len(at)) < effect.probability
        latent["effect"][tested] = changes * rng.normal(effect.mean, np.sqrt(effect.variance))
    variance = np.minimum(latent["variance"] * inflation.variance, MAX_VARIANCE)
    return latent | {"effect": latent["effect"] * has_effects, "variance": variance}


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


def _independent_part(share: np.ndarray, gene: np.ndarray) -> np.ndarray:
    """Of the variance of an isoform's log odds, the part that is its own, were all its gene's isoforms as noisy."""
    rest = (totals(gene, share**2)[gene] - share**2) / np.maximum(1 - share, 1e-6) ** 2
    return 1 / (1 + rest.clip(0, 1))


def draw_truth(pilot: Pilot, posterior: PilotPosterior, genes: np.ndarray, rng: np.random.Generator) -> Truth:
    """For these `genes`, which are ascending."""
    method, tables = posterior.method, posterior.tables
    rows = np.flatnonzero(np.isin(posterior.gene, genes))
    gene = np.searchsorted(genes, posterior.gene[rows])
    has_effects = posterior.stated is None
    # The part of an effect by which each group lies from the pilot's mean.
    sides = np.array([[0.0], [1.0]]) - (pilot.treated.mean() if has_effects else 0)
    if tables is None:
        level = np.log(pilot.counts.counts[rows, 0] + 1e-30)
        of_genes = draw_from_prior(method, posterior.gene_priors, len(genes), rng)
    else:
        inflation = pilot_inflation(posterior.shared_dispersion, pilot.analysed.matrix, rng)
        of_genes = _draw_table(method, posterior.by_name[tables.coarsest], genes, inflation, has_effects, rng)
        shift = np.outer(of_genes["effect"], sides[pilot.treated.astype(int)])
        level = _draw_level(tables.measured(tables.coarsest).rows(genes), shift, of_genes["variance"], rng)
    effect = of_genes["effect"]
    if posterior.stated:
        effect = np.log(posterior.stated.fold) * rng.choice([-1, 1], len(genes))
        effect *= rng.random(len(genes)) < posterior.stated.changed
    levels, of_isoforms = (level + effect * sides)[:, gene], None
    if tables is not None and posterior.has_isoforms:
        share = shares(gene, tables.measured("transcripts").rows(rows).molecules.mean(axis=1) + 1e-20)
        switch = np.zeros(len(rows))
        if usage := posterior.by_name.get("usage"):
            of_isoforms = _draw_table(method, usage, rows, inflation, has_effects, rng)
            of_isoforms["variance"] *= _independent_part(share, gene)
            switch = of_isoforms["effect"] * usage.tested[rows]
        levels += np.log(_shares_by_group(share, switch * sides, gene))
    return Truth(genes, rows, gene, levels, of_genes, of_isoforms)
