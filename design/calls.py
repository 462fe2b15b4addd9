"""casper's Algorithm 2: the calls that a design would give, when `inference.compare` makes them."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from data.count_tables import CountTable
from data.errors import InputError
from design.pilot import Pilot
from design.proposals import Proposal
from design.truth import Beliefs, Truth, draw_truth, typical_variance_prior
from inference.abundance.catalogue import summing
from inference.changes.default import analyse
from inference.changes.formula import Design
from inference.changes.methods import call_changes
from inference.changes.tables import make_tables
from inference.changes.verdicts import LEVEL

MOST_ROWS = 3000  # that one draw simulates; more would only make it slower
BATCH_SD = 0.2

Rule = Callable[[pd.DataFrame], "np.ndarray | pd.Series"]  # from a table of `compare`'s, which rows to call


class Analysis(NamedTuple):
    """How the study will be run and analysed."""

    model: str
    fold: float
    rule: Rule | None
    fresh: bool
    dropout: float
    pairing: float | None  # the share of the variance that the two of a pair have in common
    batches: int


def reused(pilot: Pilot, analysis: Analysis) -> np.ndarray:
    """The pilot's controls and treated samples that count towards a design."""
    return np.array([np.sum(pilot.sides < 0), np.sum(pilot.sides > 0)]) * (not analysis.fresh)


def _new_samples(pilot: Pilot, proposal: Proposal, analysis: Analysis, rng: np.random.Generator) -> pd.DataFrame:
    sizes = np.array([proposal.controls, proposal.treated]) - reused(pilot, analysis)
    number = np.r_[np.arange(sizes[0]), np.arange(sizes[1])]
    samples = pd.DataFrame({"treated": np.repeat([0, 1], sizes), "pair": number, "batch": number % analysis.batches})
    return samples[rng.random(len(samples)) >= analysis.dropout]


def _matrix(pilot: Pilot, new: pd.DataFrame, analysis: Analysis) -> np.ndarray | None:
    """None if the samples that remain allow no test."""
    effect = np.r_[(pilot.sides > 0)[: len(pilot.sides) * (not analysis.fresh)], new.treated] - 0.5
    if analysis.fresh:
        nuisance = pd.get_dummies(new.pair if analysis.pairing is not None else new.batch).to_numpy(float)
    else:
        old = np.ones((len(pilot.sides), 1)) if pilot.design is None else pilot.matrix[:, :-1]
        nuisance = np.vstack([old, np.tile(old.mean(axis=0), (len(new), 1))])
    matrix = np.c_[nuisance, effect]
    return matrix if len(matrix) > matrix.shape[1] == np.linalg.matrix_rank(matrix) else None


def simulate_levels(
    truth: Truth, new: pd.DataFrame, analysis: Analysis, stretch: float, rng: np.random.Generator
) -> np.ndarray:
    """Log molecules (row, new sample)."""
    genes = len(truth.gene_variance)
    shared = analysis.pairing or 0.0

    def noise(variance: np.ndarray) -> np.ndarray:
        own = rng.standard_normal((len(variance), len(new)))
        by_pair = rng.standard_normal((len(variance), new.pair.max() + 1))
        return np.sqrt(stretch * variance)[:, None] * ((1 - shared) ** 0.5 * own + shared**0.5 * by_pair[:, new.pair])

    by_gene = (
        noise(truth.gene_variance)
        + rng.normal(0, BATCH_SD * (analysis.batches > 1), (genes, analysis.batches))[:, new.batch]
    )
    # An isoform's own noise moves shares, and leaves its gene's total alone.
    level = truth.level[new.treated].T
    total = summing(truth.gene.clip(0), genes)
    moved = level + noise(truth.own_variance)
    drift = np.log((total @ np.exp(moved) + 1e-300) / (total @ np.exp(level) + 1e-300))
    return moved + (by_gene - drift)[truth.gene]


def _simulate(
    pilot: Pilot,
    beliefs: Beliefs,
    truth: Truth,
    new: pd.DataFrame,
    proposal: Proposal,
    analysis: Analysis,
    rng: np.random.Generator,
) -> CountTable:
    """The pilot's rows, if they are reused, then the new samples. Only counting error is added to the truth."""
    old = pilot.counts.take(truth.rows)
    if new.empty:
        return old
    length = np.ones((len(truth.rows), 1)) if old.length is None else old.length.mean(axis=1, keepdims=True)
    stretch = np.exp(rng.normal(0, np.sqrt(beliefs.unsteadiness / len(new))))
    mean = (
        np.exp(simulate_levels(truth, new, analysis, stretch, rng))
        * length
        * proposal.depths(len(new), rng)
        / pilot.depth
    )
    by_name = beliefs.tables.by_name if beliefs.tables else {}
    total = summing(truth.gene, truth.gene.max() + 1)
    own = by_name["transcripts"].measured.overdispersion[truth.rows] if "transcripts" in by_name else 1.0  # type: ignore[union-attr]
    counts = rng.poisson(np.minimum(mean / own, 1e15)) * own
    moments = [None, None]
    if old.variance is not None:
        # Isoforms take fragments from each other, but their gene has its own number.
        fragments = rng.poisson(total @ mean)[truth.gene]
        counts = (counts + 1e-3 * mean) * fragments / (total @ (counts + 1e-3 * mean) + 1e-30)[truth.gene]
        genes = (
            np.unique(beliefs.tables.gene[truth.rows]) if beliefs.tables and beliefs.tables.gene is not None else None
        )
        whole = 1.0 if genes is None else by_name["genes"].measured.overdispersion[genes][truth.gene]  # type: ignore[union-attr]
        moments = [own / (counts + 1e-9), whole * (total @ (counts / length))[truth.gene] / (fragments + 1e-9)]
    fields = [counts, None if old.length is None else length + 0 * counts, *moments]
    if not analysis.fresh:
        fields = [
            None if added is None else np.c_[before, added] for before, added in zip(old[1:], fields, strict=True)
        ]
    return CountTable(old.rows, *fields)  # type: ignore[arg-type]


def _true_effects(truth: Truth, names: list[str]) -> dict[str, np.ndarray]:
    molecules = np.exp(truth.level)
    totals = np.array([np.bincount(truth.gene, own) for own in molecules])
    odds = molecules / np.maximum(totals[:, truth.gene] - molecules, 1e-9 * totals[:, truth.gene])
    values = {"transcripts": molecules, "genes": totals, "usage": odds}
    return {name: np.diff(np.log(values[name]), axis=0)[0] for name in names}


def _calls(
    counts: CountTable, matrix: np.ndarray, pilot: Pilot, beliefs: Beliefs, analysis: Analysis
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each table, which rows are tested and which are called."""
    tables = make_tables(counts, matrix)
    threshold = np.log(analysis.fold)
    if analysis.model == "default":
        priors = {name: belief.variance_prior for name, belief in beliefs.by_name.items()}
        priors = {"genes": typical_variance_prior(pilot.typical_sd)} if pilot.typical_sd else priors
        found = analyse(tables, matrix, threshold, None, {} if analysis.pairing else priors).calls
    else:
        groups = pd.DataFrame({"condition": pd.Categorical(np.where(matrix[:, -1] > 0, "treated", "control"))})
        found = call_changes(
            analysis.model, tables, Design(matrix, groups, "condition", ("treated", "control")), threshold
        )[0]
    results = {}
    for name, table in tables.by_name.items():
        called = np.zeros(len(table.tested), bool)
        if name in found:
            called[table.tested] = analysis.rule(found[name]) if analysis.rule else found[name].qvalue < LEVEL
        results[name] = table.tested, called
    return results


def forecast_calls(
    pilot: Pilot, beliefs: Beliefs, analysis: Analysis, proposals: list[Proposal], seed: int, draw: int
) -> pd.DataFrame:
    """One truth, tried under every proposal. A row per proposal and table, scaled up to all the genes."""
    rng = np.random.default_rng([seed, 2, draw])
    rows = pilot.counts.counts.any(axis=1)
    records = []
    seen = np.unique(
        np.flatnonzero(rows) if beliefs.tables is None or beliefs.tables.gene is None else beliefs.tables.gene[rows]
    )
    genes = np.sort(rng.permutation(seen)[: int(len(seen) * min(MOST_ROWS / rows.sum(), 1))])
    truth = draw_truth(pilot, beliefs, genes, rng)
    scale = len(seen) / len(genes)
    for index, proposal in enumerate(proposals):
        rng = np.random.default_rng([seed, 3, draw, proposal.controls, proposal.treated])
        new = _new_samples(pilot, proposal, analysis, rng)
        names = list(beliefs.tables.by_name) if beliefs.tables else ["genes"]
        effects, found = _true_effects(truth, names), {}
        if (matrix := _matrix(pilot, new, analysis)) is not None:
            with suppress(InputError):  # too shallow for any row to be tested
                found = _calls(
                    _simulate(pilot, beliefs, truth, new, proposal, analysis, rng), matrix, pilot, beliefs, analysis
                )
        for name, effect in effects.items():
            changed = np.abs(effect) > np.log(analysis.fold) + 1e-4
            if name in beliefs.by_name:
                changed &= (
                    beliefs.by_name[name].tested[genes if name == "genes" else truth.rows]
                    | found.get(name, (False,))[0]
                )
            called = found[name][1] if found else np.zeros(len(effect), bool)
            true = np.count_nonzero(called & changed)
            counts = {
                "calls": scale * called.sum(),
                "true_calls": scale * true,
                "false_share": (called.sum() - true) / max(called.sum(), 1),
            }
            # The variance that sampling the genes adds to the calls.
            sampling = (
                scale
                * (scale - 1)
                * np.bincount(np.arange(len(genes)) if name == "genes" else truth.gene, called).var()
                * len(genes)
            )
            records.append(
                {
                    "design": index,
                    "table": name,
                    **counts,
                    "power": true / changed.sum() if changed.any() else np.nan,
                    "sampling": sampling,
                }
            )
    return pd.DataFrame(records)
