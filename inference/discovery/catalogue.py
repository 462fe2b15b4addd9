"""The new isoforms that pass the filters, their genes, and the annotation and table that include them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.transcripts import Annotation, with_details
from data.ragged import offsets, overlap_groups, owners, spans
from inference.discovery.relations import Entry, Relation

MEASURES = ["junction_reads", "fragments", "tpm", "max_tpm", "sample_count", "samples"]


class Filters(NamedTuple):
    confidence: float
    abundance: float | None  # TPM; None for the ROC rule


class Assembly(NamedTuple):
    annotation: Annotation  # the known transcripts, then the new
    isoforms: pd.DataFrame  # the new ones first
    answer: str


def roc_threshold(abundance: np.ndarray, annotated: np.ndarray) -> float:
    """The paper's rule: the cut with the greatest sensitivity plus specificity, taking annotated isoforms as true."""
    if annotated.all() or not annotated.any():
        return 0.0
    order = np.argsort(abundance)
    lost, spared = (np.r_[0, kind[order].cumsum()[:-1]] / kind.sum() for kind in (annotated, ~annotated))
    return float(abundance[order][(spared - lost).argmax()])


def _measure(entries: list[Entry], samples: pd.Index) -> pd.DataFrame:
    """Each entry's row of the annotation, its confidence and its `MEASURES`."""
    isoforms = [entry.isoform for entry in entries]
    shape = len(entries), len(samples)
    molecules = np.reshape([isoform.molecules for isoform in isoforms], shape)
    present = np.reshape([entry.present for entry in entries], shape)
    tpm = 1e6 * molecules / (molecules.sum(axis=0) + 1e-30)
    names = np.array(samples, object)
    columns = {
        "row": np.array([isoform.row for isoform in isoforms], int),
        "confidence": np.array([isoform.confidence for isoform in isoforms]),
        "junction_reads": np.array([isoform.junction_reads for isoform in isoforms]),
        "fragments": np.reshape([isoform.fragments for isoform in isoforms], shape).sum(axis=1),
        "tpm": tpm.mean(axis=1),
        "max_tpm": tpm.max(axis=1),
        "sample_count": present.sum(axis=1),
        "samples": pd.array(["all" if marks.all() else ",".join(names[marks]) for marks in present], "str"),
    }
    return pd.DataFrame(columns)


def _structures(entries: list[Entry]) -> pd.DataFrame:
    """Of new isoforms: the fields of their `Relation`, their ids, and their places on the common axis."""
    exons = [entry.isoform.exons + entry.contig * CONTIG_STRIDE for entry in entries]
    table = pd.DataFrame([entry.relation for entry in entries], columns=list(Relation._fields))
    return table.astype({"strand": int, "nearest": int, "difference": "str"}).assign(
        transcript_id=pd.array([entry.transcript_id for entry in entries], "str"),
        exons=pd.Series(exons, dtype=object),
        start=np.array([stretches[0, 0] for stretches in exons], np.int64),
        end=np.array([stretches[-1, 1] for stretches in exons], np.int64),
        length=np.array([np.diff(stretches).sum() for stretches in exons], np.int64),
    )


def _name_genes(new: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """An isoform joins its nearest transcript's gene. A new gene is named after its leftmost isoform."""
    alone = new[new.nearest < 0]
    strand_offset = alone.strand.to_numpy(np.int64) << 60
    gene = overlap_groups(alone.start.to_numpy() + strand_offset, alone.end.to_numpy() + strand_offset)
    new_gene = alone.transcript_id.groupby(gene).transform("first").str.replace(".T", ".G")
    nearest = known.reindex(new.nearest).set_axis(new.index)
    return new.assign(
        gene_id=nearest.gene_id.fillna(new_gene),
        gene_name=nearest.gene_name.fillna(new_gene),
        nearest_known=nearest.transcript_id,
    )


def _extend(annotation: Annotation, new: pd.DataFrame) -> Annotation:
    known = annotation.transcripts
    transcripts = pd.concat([known, with_details(new)[known.columns.drop("family")]], ignore_index=True)
    transcripts["family"] = pd.factorize(transcripts.gene_id)[0]
    first_exon = offsets(np.r_[np.diff(annotation.first_exon), new.exons.map(len).to_numpy(int)])
    start, end = np.concatenate([np.c_[annotation.exon_start, annotation.exon_end], *new.exons]).T.copy()
    return Annotation(annotation.contigs, transcripts, first_exon, start, end)


def _table(extended: Annotation, known: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """From the measures of those `known` transcripts that have fragments, and of the `new` ones."""
    rows = extended.transcripts
    known = known.sort_values("fragments").drop_duplicates("row", keep="last").set_index("row")[MEASURES]
    known = known.reindex(range(len(rows) - len(new))).fillna(dict.fromkeys(MEASURES[1:-1], 0))
    found = pd.concat([known.assign(status="known", confidence=1.0), new.assign(status="new")], ignore_index=True)
    table = rows[["transcript_id", "gene_id", "gene_name"]].join(
        found[["status", "nearest_known", "difference", "confidence", *MEASURES]].astype({"sample_count": int})
    )
    table = table.assign(
        chromosome=np.array(extended.contigs, object)[rows.start // CONTIG_STRIDE],
        start=rows.start % CONTIG_STRIDE + 1,
        end=rows.end % CONTIG_STRIDE,
        strand=np.array(["minus", "unknown", "plus"])[rows.strand.to_numpy(int) + 1],
        exons=np.diff(extended.first_exon),
    )
    return table.sort_values(["status", "confidence", "tpm"], ascending=False, kind="stable").set_index("transcript_id")


def _answer(new: pd.DataFrame, doubtful: int, threshold: float) -> str:
    text = f"Found {len(new):,} new isoforms in {new.gene_id.nunique():,} genes"
    text += f", of which {new.gene_id[new.nearest < 0].nunique():,} are new genes."
    if threshold:
        text += f" Each reaches {threshold:.3g} TPM in some sample."
    if doubtful:
        text += f" A lower threshold on confidence would add up to {doubtful:,} more."
    return text


def assemble(entries: list[Entry], annotation: Annotation, samples: pd.Index, filters: Filters) -> Assembly:
    found = _measure(entries, samples)
    sure = found[(found.confidence >= filters.confidence) & (found.fragments >= 1)]
    threshold = filters.abundance
    if threshold is None:
        threshold = roc_threshold(sure.max_tpm.to_numpy(), sure.row.to_numpy() >= 0)
    new = sure[(sure.row < 0) & (sure.max_tpm >= threshold)]
    new = new.join(_structures([entries[index] for index in new.index]).set_axis(new.index))
    new = new[~new.transcript_id.isin(annotation.transcripts.transcript_id)]
    new = new.sort_values("fragments", ascending=False, kind="stable").drop_duplicates("transcript_id")
    new = _name_genes(new.sort_values(["start", "transcript_id"]), annotation.transcripts)
    extended = _extend(annotation, new)
    doubtful = int((found.confidence < filters.confidence).sum())
    return Assembly(extended, _table(extended, found[found.row >= 0], new), _answer(new, doubtful, threshold))


def exons_of_new_genes(annotation: Annotation, isoforms: pd.DataFrame) -> pd.DataFrame:
    """The exons, 1-based and inclusive, of every transcript of the genes that have a new one."""
    rows = annotation.transcripts[annotation.transcripts.gene_id.isin(isoforms.gene_id[isoforms.status == "new"])]
    sizes = np.diff(annotation.first_exon)[rows.index]
    exon = spans(annotation.first_exon[rows.index], sizes)
    table = rows[["transcript_id", "gene_id", "gene_name"]].iloc[owners(offsets(sizes))].set_index("transcript_id")
    return table.assign(
        start=annotation.exon_start[exon] % CONTIG_STRIDE + 1, end=annotation.exon_end[exon] % CONTIG_STRIDE
    )
