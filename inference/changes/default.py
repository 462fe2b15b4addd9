"""The default analysis: each table judged under the hierarchy, and then a gene's isoforms share their evidence."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from data.groups import shares
from inference.changes.hierarchy import Learned, judge, learn_shares, learn_variance_prior, weigh_evidence
from inference.changes.preparation.measurements import Measured
from inference.changes.preparation.rows import contrast
from inference.changes.preparation.tables import Table, Tables
from inference.changes.sharing import Judged, presence, share_evidence
from inference.changes.verdicts import Verdict, benjamini_hochberg, calls, false_shares
from inference.engines.batching import take
from models.changes import KINDS, KNOTS, Contrast

MIN_SIZE = 1.5  # of effects, in standard errors of the better measured rows


class Analysis(NamedTuple):
    calls: dict[str, pd.DataFrame]  # by table, of the rows tested
    learned: dict[str, Learned]


def _least_q_value(rows: Contrast, prior: np.ndarray) -> float:
    """Simes' test of no change anywhere, on moderated t statistics."""
    degrees = np.exp(prior[0])
    usual = np.exp(np.interp(rows.level, KNOTS, prior[1:]))
    factor = (rows.squares + degrees * (usual + rows.error) / rows.assumed) / (rows.degrees + degrees)
    # The measurement error is known, so it adds to the degrees of freedom.
    known = (1 + rows.error / usual) ** 2
    score = np.abs(rows.estimate) / np.sqrt(factor * rows.uncertainty)
    top = np.argsort(-score)[:2000]
    p_values = 2 * stdtr((rows.degrees + degrees * known)[top], -score[top])
    return min(benjamini_hochberg(p_values).min() * len(score) / len(top), 1.0)


def _judge(
    table: Table, design: np.ndarray, threshold: float, prior: np.ndarray | None
) -> tuple[Judged, Learned | None, float]:
    fields = np.zeros((5, len(table.tested)))
    if table.rows is None:
        return Judged(table.tested, fields[0], Verdict(*fields[1:])), None, 1.0
    rows = contrast(table.rows, design, table.added_variance)
    prior = learn_variance_prior(rows) if prior is None else prior
    evidence = weigh_evidence(rows, prior)
    # Effects no larger than the noise cannot be told from a slight misfit of the noise, so none is believed in.
    visible = np.abs(KINDS[:, 0]) >= min(MIN_SIZE * np.sqrt(np.quantile(rows.uncertainty, 0.25)), 1)
    evidence = evidence._replace(log_factor=np.where(visible, evidence.log_factor, np.float32(-1e4)))
    learned = Learned(prior, learn_shares(evidence.log_factor))
    log_factor, verdict = judge(evidence, learned.weights, threshold)
    fields[:, table.tested] = [log_factor, *verdict]
    return Judged(table.tested, fields[0], Verdict(*fields[1:])), learned, _least_q_value(rows, prior)


def _calls(verdict: Verdict, tested: np.ndarray, least_q_value: float) -> pd.DataFrame:
    table = calls(take(verdict, tested))
    return table.assign(qvalue=table.qvalue.clip(least_q_value))


def _isoform_calls(
    judged: dict[str, Judged],
    floors: dict[str, float],
    gene: np.ndarray,
    has_gene: np.ndarray,
    measured: Measured,
    support: np.ndarray | None,
) -> dict[str, pd.DataFrame]:
    """Of transcripts and of usage, once each gene's isoforms have shared their evidence."""
    if support is None:
        support = measured.fragments.sum(axis=1) / measured.overdispersion[:, 0] / 2
    share = shares(gene, measured.molecules.mean(axis=1) + 1e-20)
    own, usage = judged["transcripts"], judged["usage"]
    combined = share_evidence(own, judged["genes"], usage, gene, share, presence(np.nan_to_num(support)))
    transcripts = Verdict(*np.where(has_gene, combined.transcripts, own.verdict))
    several = np.bincount(gene, usage.tested) > 0
    by_gene = np.ones(len(several))
    by_gene[several] = np.maximum(false_shares(combined.gene_usage[several]), floors["usage"])
    floor = min(floors["transcripts"], 2 * floors["genes"], 2 * floors["usage"])
    return {
        "transcripts": _calls(transcripts, own.tested, floor),
        "usage": _calls(combined.usage, usage.tested, floors["usage"]).assign(gene_qvalue=by_gene[gene[usage.tested]]),
    }


def analyse(
    tables: Tables,
    design: np.ndarray,
    threshold: float,
    support: np.ndarray | None = None,
    priors: dict[str, np.ndarray] | None = None,
) -> Analysis:
    """`threshold` is the log of the fold. Each table's variance prior is learned, unless it is among `priors`."""
    judged, learned, floors = {}, {}, {}
    for name, table in tables.by_name.items():
        judged[name], learned[name], floors[name] = _judge(table, design, threshold, (priors or {}).get(name))
    name = tables.coarsest
    results = {name: _calls(judged[name].verdict, judged[name].tested, floors[name])}
    if tables.gene is not None:
        has_gene = tables.by_name["genes"].labels.index.notna()[tables.gene]
        results |= _isoform_calls(judged, floors, tables.gene, has_gene, tables.measured("transcripts"), support)
    return Analysis(results, {name: own for name, own in learned.items() if own})
