"""A plan in words: the answer, and a paragraph for a grant's methods."""

import numpy as np
import pandas as pd

from design.calls import Analysis
from design.pilot import Pilot
from design.truth import Effects
from inference.changes.verdicts import LEVEL

RULES = {
    "default": "the posterior probability of a hierarchical log-normal model",
    "lnnmv": "the posterior probability of the LNNMV model",
    "gaga": "the posterior probability of the GaGa model",
    "treat": "TREAT with the Benjamini-Hochberg correction",
}


def _sequencing(design: pd.Series, with_reads: bool) -> str:
    kind = "sequenced" if design.sequenced else "mapped"
    reads = {"paired": "pairs of {}-base reads", "single": "single {}-base reads", "long": "reads of up to {} bases"}[
        design.layout
    ]
    return (
        f"{design.fragments / 1e6:.3g} million {kind} fragments per library"
        + f", as {reads.format(design.read_length)}" * with_reads
    )


def _samples(design: pd.Series) -> str:
    if not design.replicates_treated:
        return "one sample"
    if design.replicates == design.replicates_treated:
        return f"{design.replicates} replicates per group"
    return f"{design.replicates} controls and {design.replicates_treated} treated samples"


def _forecast(design: pd.Series, table: str) -> str:
    parts = []
    if np.isfinite(design.calls):
        power = f" and a power of {design.power:.0%}" * bool(np.isfinite(design.power))
        parts.append(
            f"{design.calls:,.0f} {table} called (90% interval {design.calls_lower:,.0f} to "
            f"{design.calls_upper:,.0f}), with a false share of {design.false_share:.1%}{power}"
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
    return text + (
        f" Continue: add {design.new_libraries} libraries, then plan again."
        if design.new_libraries
        else " Stop: the pilot is enough."
    )


def methods(design: pd.Series, pilot: Pilot, analysis: Analysis, stated: Effects | None, table: str, draws: int) -> str:
    basis = f"a pilot of {len(pilot.samples)} samples"
    if pilot.typical_sd:
        basis = f"an assumed sd of {pilot.typical_sd} in log expression between replicates"
    text = f"The design was evaluated by simulation with isopyro, from {basis}, following casper's design framework. "
    text += f"It has {_samples(design)}, with {_sequencing(design, True)}"
    if np.isfinite(design.calls):
        text += ", none of them from the pilot" * (
            analysis.fresh and not pilot.typical_sd
        ) + ", the pilot's included" * (not analysis.fresh)
        text += (
            f", in pairs that share {analysis.pairing:.0%} of their variance" if analysis.pairing is not None else ""
        )
        text += f", in {analysis.batches} balanced batches" * (
            analysis.batches > 1
        ) + f"; {analysis.dropout:.0%} of new samples are taken to be lost" * (analysis.dropout > 0)
        effects = (
            f"{stated.share:.0%} of genes changed {stated.fold:g}-fold"
            if stated
            else "effects and variances were drawn from the pilot's posterior"
        )
        size = f" by more than {analysis.fold:g}-fold" * (analysis.fold > 1)
        rule = (
            "a rule of our own"
            if analysis.rule
            else f"{RULES[analysis.model]}, at a false discovery rate of {LEVEL:.0%}"
        )
        text += f". In each of {draws} simulations, {effects}, and changes{size} were called by {rule}. "
        text += (
            f"Power is the share that is called, of those {table} that have enough fragments to be tested and "
            f"truly change{size}"
        )
    return text + f". We expect {_forecast(design, table)}."
