"""A comparison's tables as users get them, and its answer in words."""

import numpy as np
import pandas as pd

from data.groups import shares
from inference.changes.effects import LEVEL
from inference.changes.formulas.design import Design
from inference.changes.preparation.stabilised import stabilise
from inference.changes.preparation.tables import Tables

Calls = dict[str, pd.DataFrame]  # by table, indexed by row number
NO_CALLS = pd.DataFrame(columns=["log2_effect", "lower", "upper", "qvalue"], dtype=float)


def _whole_table(name: str, calls: pd.DataFrame, tables: Tables, design: Design) -> pd.DataFrame:
    """Every row, the best first."""
    labels, measured = tables.by_name[name].labels, tables.measured(name)
    whole = calls.reindex(range(len(labels))).set_axis(labels.index)
    reason = pd.Series("too few fragments", whole.index).where(whole.log2_effect.isna())
    described = {"mean_count": (measured.fragments / np.exp(tables.log_size)).mean(axis=1)}
    if name == "usage" and tables.gene is not None:
        reason[np.bincount(tables.gene)[tables.gene] == 1] = "the gene has one isoform"
        if design.levels:
            for label, side in [("share_reference", -1), ("share", 1)]:
                described[label] = shares(tables.gene, measured.molecules[:, design.sides == side].sum(axis=1))
    whole = pd.concat([labels, whole.assign(**described, reason=whole.get("reason", reason).fillna(reason))], axis=1)
    if name != "transcripts":  # a transcript of no known gene is no gene, and has no usage
        whole = whole[whole.index.notna() & whole.get("gene_id", whole.index).notna()]
    return whole.iloc[np.lexsort((-whole.log2_effect.abs(), whole.qvalue))]


def result_tables(
    tables: Tables, names: list[str], designs: list[Design], calls: list[Calls]
) -> dict[str, pd.DataFrame]:
    """Several contrasts follow one another, under a first column `contrast`."""
    results = {}
    for name in names:
        parts = {
            design.question.name: _whole_table(name, found.get(name, NO_CALLS), tables, design)
            for design, found in zip(designs, calls, strict=True)
        }
        results[name] = pd.concat(parts, names=["contrast"]).reset_index("contrast", drop=len(parts) == 1)
    return results


def stabilised_tables(tables: Tables, design: Design, samples: pd.Index) -> dict[str, pd.DataFrame]:
    """Of the rows that were tested, with a column for each sample."""
    return {
        f"stabilised_{name}": pd.DataFrame(
            stabilise(tables.measured(name).rows(table.tested), design.matrix).astype(np.float32),
            table.labels.index[table.tested],
            samples.rename(None),
        )
        for name, table in tables.with_tests.items()
        if name != "usage"
    }


def _tally(name: str, table: pd.DataFrame, design: Design) -> str:
    if "contrast" in table:
        table = table[table.contrast == design.question.name]
    called = table[table.qvalue < LEVEL]
    if name == "usage":
        return f"{called.gene_id.nunique():,} genes' isoform usage"
    up = "" if design.is_joint else f" ({(called.log2_effect > 0).sum():,} up)"
    return f"{len(called):,} of {table.qvalue.count():,} {name}{up}"


def answer(results: dict[str, pd.DataFrame], designs: list[Design], fold: float) -> str:
    """What was tested, and how many rows were called."""
    size = f" by more than {fold:g}-fold" if fold > 1 else ""
    sentences = [
        f"Tested: {design.question.words}. Changed{size} at q < {LEVEL}: "
        + "; ".join(_tally(name, table, design) for name, table in results.items())
        + f". Effects are {design.direction if design.is_joint else 'in log2'}."
        for design in designs
    ]
    return "\n".join([*sentences, designs[0].reading])
