"""Which column or file belongs to which sample, and which rows to which gene."""

import re
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
import pandas as pd

from data.errors import InputError, first_few

GENE_COLUMNS = ["gene_id", "gene_name", "transcript_id"]  # by any of which a user may name a gene
_ENDINGS = (
    r"(\.?Aligned\.sortedByCoord\.out|\.(markdup|sorted|bam|sam|cram|txt|tsv|gz|counts?|dexseq|isoforms|genes|"
    r"results))+$"
)
_FIXED_FILES = r"/(quant\.sf|abundance\.tsv)(\.gz)?$"


def stem(label: str) -> str:
    """A sample's name, from the path of its file or from a column that a program named after one."""
    return re.sub(_ENDINGS, "", PurePath(re.sub(_FIXED_FILES, "", label)).name)


def _as_r_writes(name: str) -> str:
    return re.sub(r"^x(?=\d)", "", re.sub(r"[\W_]", ".", stem(name).lower()))


def match_samples(runs: pd.DataFrame, labels: Sequence[str], source: str) -> list[int]:
    """For each sample of the sheet, which of `labels` is its own: by name, else by its BAM's name."""
    found, samples = [], runs.drop_duplicates("sample")
    spellings = [(spell, pd.Series([spell(label) for label in labels])) for spell in (str, stem, _as_r_writes)]
    places = [(spell, spelled.groupby(spelled).indices) for spell, spelled in spellings]
    for names in samples[samples.columns.intersection(["sample", "bam"])].to_dict("records"):
        own = [names["sample"], *filter(None, [names.get("bam")])]
        matches: Sequence[int] = next(
            (at[spell(name)] for name in own for spell, at in places if spell(name) in at), []
        )
        if len(matches) != 1:
            raise InputError(
                f"{source} has {'no' if not len(matches) else 'more than one'} entry for the sample "
                f"{names['sample']}; it has {first_few(labels)}"
            )
        found.append(int(matches[0]))
    if len(set(found)) < len(found):
        raise InputError(f"two samples match the same entry of {source}: name its entries as the sheet does")
    return found


def named_rows(rows: pd.DataFrame, genes: Sequence[str]) -> np.ndarray:
    """Which rows have one of these `genes` in any of their `GENE_COLUMNS`. Each must be found."""
    names = rows.filter(GENE_COLUMNS)
    named = names.isin(genes).any(axis=1).to_numpy()
    if missing := sorted(set(genes) - set(names[named].to_numpy().ravel())):
        raise InputError(f"there is no gene called {first_few(missing)}")
    return named


def gene_rows(transcripts: pd.DataFrame, genes: Sequence[str]) -> np.ndarray:
    """As `named_rows`, but a transcript's id names its whole gene."""
    return transcripts.gene_id.isin(transcripts.gene_id[named_rows(transcripts, genes)]).to_numpy()
