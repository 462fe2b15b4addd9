"""All that stands between the default model's posteriors and its calls.

The model takes rows to be independent, and their noise normal. In real replicates, rows share noise, which looks
like many small changes; and a gene's isoforms change together. So:

1. The learned odds of a change are halved, and are never above evens (`cautious`).
2. A gene's isoforms share their evidence (`sharing`).
3. No q-value is below Simes' p-value for any change at all (`simes`).
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from data.groups import shares
from inference.changes.effects import EffectPosterior, calls, q_values
from inference.changes.preparation.tables import Tables
from inference.changes.sharing import TableEvidence, presence, share_evidence
from inference.engines.batching import take
from models.arrays import Contrast
from models.priors import ChangePriors

CAUTION = 2.0  # times the learned odds against a change
SIMES_ROWS = 2000  # the most extreme, which decide the test


class Tested(NamedTuple):
    """The tested rows of one table."""

    effect: EffectPosterior
    log_factor: np.ndarray  # of Bayes, for a change of any size
    p_value: float  # of no change in any row


def cautious(weights: np.ndarray) -> np.ndarray:
    """From the learned proportions of rows that do not change, and of those that change in each way."""
    weights = np.r_[max(CAUTION * weights[0], weights[1:].sum()), weights[1:]]
    return weights / weights.sum()


def moderated_t(rows: Contrast, priors: ChangePriors) -> tuple[np.ndarray, np.ndarray]:
    """Each row's estimate, and its standard error with the variance drawn towards the typical one."""
    estimate, information, squares = rows.least_squares()
    usual = priors.degrees * (priors.variance_at(rows.level) + rows.error)
    return estimate, np.sqrt((squares + usual) / (rows.degrees + priors.degrees) / information)


def simes(rows: Contrast, priors: ChangePriors) -> float:
    """The p-value of no change anywhere, from moderated t statistics."""
    score = np.abs(np.divide(*moderated_t(rows, priors)))
    # The measurement error is known, so it adds to the degrees of freedom.
    degrees = rows.degrees + priors.degrees * (1 + rows.error / priors.variance_at(rows.level)) ** 2
    top = np.argsort(-score)[:SIMES_ROWS]
    p_values = np.sort(2 * stdtr(degrees[top], -score[top]))
    return min((p_values * len(score) / np.arange(1, len(top) + 1)).min(), 1.0)


def _of_all_rows(is_tested: np.ndarray, tested: Tested | None) -> TableEvidence:
    fields = np.zeros((5, len(is_tested)))
    if tested:
        fields[:, is_tested] = [tested.log_factor, *tested.effect]
    return TableEvidence(is_tested, fields[0], EffectPosterior(*fields[1:]))


def _calls(effect: EffectPosterior, is_tested: np.ndarray, min_q_value: float) -> pd.DataFrame:
    table = calls(take(effect, is_tested))
    return table.assign(qvalue=table.qvalue.clip(min_q_value))


def calibrate(tested: dict[str, Tested], tables: Tables, support: np.ndarray | None) -> dict[str, pd.DataFrame]:
    """The calls of each table's tested rows. `support` (transcript,) is the precision of log abundance, if known."""
    evidence = {name: _of_all_rows(table.tested, tested.get(name)) for name, table in tables.by_name.items()}
    floors = {name: tested[name].p_value if name in tested else 1.0 for name in evidence}
    name, gene = tables.coarsest, tables.gene
    results = {name: _calls(evidence[name].effect, evidence[name].tested, floors[name])}
    if gene is None:
        return results

    measured, transcripts, usage = tables.measured("transcripts"), evidence["transcripts"], evidence["usage"]
    if support is None:
        support = measured.fragments.sum(axis=1) / measured.overdispersion[:, 0] / 2
    share = shares(gene, measured.molecules.mean(axis=1) + 1e-20)
    present = presence(np.nan_to_num(support))
    combined = share_evidence(transcripts, evidence["genes"], usage, gene, share, present, cautious)
    has_gene = tables.by_name["genes"].labels.index.notna()[gene]
    of_transcripts = EffectPosterior(*np.where(has_gene, combined.transcripts, transcripts.effect))
    several = np.bincount(gene, usage.tested) > 0
    by_gene = np.ones(len(several))
    by_gene[several] = np.maximum(q_values(combined.gene_usage[several]), floors["usage"])
    floor = min(floors["transcripts"], 2 * floors["genes"], 2 * floors["usage"])
    return results | {
        "transcripts": _calls(of_transcripts, transcripts.tested, floor),
        "usage": _calls(combined.usage, usage.tested, floors["usage"]).assign(gene_qvalue=by_gene[gene[usage.tested]]),
    }
