"""A plan in words: the answer, and a paragraph for a grant's methods."""

import numpy as np
import pandas as pd

from design.future.samples import Analysis
from design.pilots.pilot import Pilot
from design.pilots.pilot_posterior import Effects
from inference.changes.effects import LEVEL

RULES = {
    "default": "the posterior probability of a hierarchical log-normal model",
    "lnnmv": "the posterior probability of the LNNMV model",
    "gaga": "the posterior probability of the GaGa model",
    "treat": "TREAT with the Benjamini-Hochberg correction",
}
READS = {"paired": "pairs of {}-base reads", "single": "single {}-base reads", "long": "reads of up to {} bases"}


def _sequencing(design: pd.Series, with_reads: bool) -> str:
    text = f"{design.fragments / 1e6:.3g} million {'sequenced' if design.sequenced else 'mapped'} fragments per library"
    return f"{text}, as {READS[design.layout].format(design.read_length)}" if with_reads else text


def _samples(design: pd.Series) -> str:
    if not design.replicates_treated:
        return "one sample"
    if design.replicates == design.replicates_treated:
        return f"{design.replicates} replicates per group"
    return f"{design.replicates} controls and {design.replicates_treated} treated samples"


def _forecast(design: pd.Series, table: str) -> str:
    parts = []
    if np.isfinite(design.calls):
        power = f" and a power of {design.power:.0%}" if np.isfinite(design.power) else ""
        parts.append(
            f"{design.calls:,.0f} {table} called (90% interval {design.calls_lower:,.0f} to "
            f"{design.calls_upper:,.0f}), with an FDR of {design.false_share:.1%}{power}"
        )
    if np.isfinite(design.mae):
        parts.append(
            f"a mean error of {design.mae:.3f} in isoform shares, with the right dominant isoform in "
            f"{design.right_dominant:.0%} of genes"
        )
    return ", and ".join(parts)


def answer(design: pd.Series, reason: str, table: str, adds_to_pilot: bool) -> str:
    text = (
        f"{reason} {_samples(design)} at {_sequencing(design, bool(np.isfinite(design.mae)))}, for "
        f"{design.cost:,.0f}. Expect {_forecast(design, table)}."
    )
    if not adds_to_pilot:
        return text
    if design.new_libraries:
        return f"{text} Continue: add {design.new_libraries} libraries, then plan again."
    return f"{text} Stop: the pilot is enough."


def _structure(pilot: Pilot, analysis: Analysis) -> str:
    text = ""
    if not pilot.typical_sd:
        text += ", none of them from the pilot" if analysis.fresh else ", the pilot's included"
    if analysis.pairing is not None:
        text += f", in pairs that share {analysis.pairing:.0%} of their variance"
    if analysis.batches > 1:
        text += f", in {analysis.batches} balanced batches"
    if analysis.dropout:
        text += f"; {analysis.dropout:.0%} of new samples are taken to be lost"
    return text


def _simulations(analysis: Analysis, stated: Effects | None, table: str, draws: int) -> str:
    effects = "effects and variances were drawn from the pilot's posterior"
    if stated:
        effects = f"{stated.changed:.0%} of genes changed {stated.fold:g}-fold"
    size = f" by more than {analysis.fold:g}-fold" if analysis.fold > 1 else ""
    rule = (
        "a rule of our own"
        if analysis.rule
        else f"{RULES[analysis.method.name]}, at a false discovery rate of {LEVEL:.0%}"
    )
    return (
        f"In each of {draws} simulations, {effects}, and changes{size} were called by {rule}. Power is the share "
        f"that is called, of those {table} that have enough fragments to be tested and truly change{size}"
    )


def methods(design: pd.Series, pilot: Pilot, analysis: Analysis, stated: Effects | None, table: str, draws: int) -> str:
    basis = f"a pilot of {len(pilot.samples)} samples"
    if pilot.typical_sd:
        basis = f"an assumed sd of {pilot.typical_sd} in log expression between replicates"
    text = f"The design was evaluated by simulation with isopyro, from {basis}, following casper's design framework. "
    text += f"It has {_samples(design)}, with {_sequencing(design, with_reads=True)}"
    if np.isfinite(design.calls):
        text += f"{_structure(pilot, analysis)}. {_simulations(analysis, stated, table, draws)}"
    return f"{text}. We expect {_forecast(design, table)}."
