"""Which column or file belongs to which sample."""

import re
from collections.abc import Sequence
from pathlib import PurePath

import pandas as pd

from data.errors import InputError, first_few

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
