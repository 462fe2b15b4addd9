"""The transcripts, genes and groups that results are given for, and how the annotation's rows add up to them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from data.annotation.transcripts import Annotation


class Catalogue(NamedTuple):
    """An id that the annotation uses in several places is one transcript or gene, with their sum."""

    transcripts: pd.DataFrame  # by transcript_id: gene_index, length, and group_index (-1 if in none)
    genes: pd.DataFrame  # by gene_id: gene_name
    transcript: np.ndarray  # of each row of the annotation

    @property
    def groups(self) -> int:
        return int(self.transcripts.group_index.max()) + 1


def make_catalogue(annotation: Annotation, group: np.ndarray) -> Catalogue:
    """`group` gives each row the first row of those that the reads cannot tell it from."""
    transcript, ids = pd.factorize(annotation.transcripts.transcript_id)
    first = np.unique(transcript, return_index=True)[1]
    rows = annotation.transcripts.iloc[first]
    gene, gene_ids = pd.factorize(rows.gene_id)
    names = rows.gene_name.iloc[np.unique(gene, return_index=True)[1]].array
    grouped = np.where(np.bincount(group[first])[group[first]] > 1, group[first], np.nan)
    columns = {"gene_index": gene, "length": rows.length.to_numpy(), "group_index": pd.factorize(grouped)[0]}
    return Catalogue(
        pd.DataFrame(columns, pd.Index(ids, name="transcript_id")),
        pd.DataFrame({"gene_name": names}, pd.Index(gene_ids, name="gene_id")),
        transcript,
    )
