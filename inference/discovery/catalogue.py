"""Which new isoforms are reported, their genes and ids, and the annotation that includes them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from data.annotation import Annotation
from data.contigs import CONTIG_STRIDE
from data.ragged import offsets, overlap_groups, owners, spans
from inference.discovery.isoforms import Isoform
from inference.discovery.layout import Known
from inference.discovery.structure import differences, introns, likeness, shared_bases, stable_id

LEAST_FRAGMENTS = 5.0  # in some library, for it to be named as having an isoform
LEAST_SHARE = 0.02  # of its locus's molecules in that library
SINGLE_EXON = (300, 50.0)  # the least bases, and fragments in one library, of a new gene with no intron
PREFIX = "ISOPYRO"


class Filters(NamedTuple):
    confidence: float
    abundance: float | None  # TPM; None for the ROC rule


def _exons(known: Known, at: int) -> np.ndarray:
    own = slice(known.first_exon[at], known.first_exon[at + 1])
    return np.c_[known.exon_start[own], known.exon_end[own]]


def _relate(isoform: Isoform, known: Known, start: np.ndarray, end: np.ndarray) -> dict[str, Any] | None:
    """Its nearest known transcript; or None if it only has other ends than one, or joins two genes."""
    near = np.flatnonzero((start < isoform.exons[-1, 1]) & (end > isoform.exons[0, 0])).tolist()
    if len(isoform.exons) == 1:
        deep = np.diff(isoform.exons[0])[0] >= SINGLE_EXON[0] and isoform.fragments.max() >= SINGLE_EXON[1]
        return {} if deep and not len(near) else None
    near = [
        at for at in near if known.strand[at] * isoform.strand >= 0 and shared_bases(isoform.exons, _exons(known, at))
    ]
    if any(introns(_exons(known, at)) == introns(isoform.exons) for at in near):
        return None
    sites = np.ravel(introns(isoform.exons))
    spliced = [at for at in near if np.isin(np.array(introns(_exons(known, at))), sites).any()]
    genes = [known.gene == gene for gene in set(known.gene[spliced])]
    if len(genes) > 1 and max(start[own].min() for own in genes) >= min(end[own].max() for own in genes):
        return None
    if not near:
        return {}
    nearest = max(spliced or near, key=lambda at: likeness(isoform.exons, _exons(known, at)))
    strand = isoform.strand or int(known.strand[nearest])
    return {
        "nearest": known.rows[nearest],
        "strand": strand,
        "difference": differences(isoform.exons, _exons(known, nearest), strand),
    }


def chromosome_rows(contig: int, name: str, known: Known, loci: list[list[Isoform]]) -> Iterator[dict[str, Any]]:
    """A row for each known isoform with fragments, and for each new one that is an isoform in its own right."""
    start, end = known.start, known.end
    for isoforms in loci:
        total = sum(isoform.fragments / isoform.length for isoform in isoforms)
        for isoform in isoforms:
            molecules = isoform.fragments / isoform.length
            row = isoform._asdict() | {
                "molecules": molecules,
                "present": (isoform.fragments >= LEAST_FRAGMENTS) & (molecules >= LEAST_SHARE * total),
            }
            if isoform.row >= 0:
                yield row
            elif (row["present"].any() or molecules.sum() >= LEAST_SHARE * np.sum(total) > 0) and (
                relation := _relate(isoform, known, start, end)
            ) is not None:
                row |= {
                    "nearest": -1,
                    "difference": "new gene",
                    "exons": isoform.exons + contig * CONTIG_STRIDE,
                } | relation
                yield row | {"transcript_id": f"{PREFIX}.T{stable_id(name, row['strand'], isoform.exons)}"}


def roc_threshold(abundance: np.ndarray, annotated: np.ndarray) -> float:
    """The paper's rule: the cut with the greatest sensitivity plus specificity, taking annotated isoforms as true."""
    if annotated.all() or not annotated.any():
        return 0.0
    order = np.argsort(abundance)
    lost, spared = (np.r_[0, kind[order].cumsum()[:-1]] / kind.sum() for kind in (annotated, ~annotated))
    return float(abundance[order][(spared - lost).argmax()])


def _name_genes(new: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """A new gene is named after its leftmost isoform."""
    apart = new.strand.to_numpy(np.int64) << 60
    group = np.where(
        new.nearest < 0,
        overlap_groups(
            np.where(new.nearest < 0, new.start + apart, -1), np.where(new.nearest < 0, new.end + apart, -1)
        ),
        -1,
    )
    own = new.transcript_id.groupby(group).transform("first").str.replace(".T", ".G")
    return new.assign(
        **{name: known[name].reindex(new.nearest).set_axis(new.index).fillna(own) for name in ("gene_id", "gene_name")}
    )


def assemble(
    rows: list[dict[str, Any]], annotation: Annotation, samples: pd.Index, filters: Filters
) -> tuple[Annotation, pd.DataFrame, str]:
    """The known and new transcripts, their table, and what was found in a sentence."""
    known = annotation.transcripts
    columns = ["row", "strand", "junction_reads", "confidence", "nearest", "difference", "transcript_id", "exons"]
    found = pd.DataFrame(rows, columns=columns).astype(
        {"transcript_id": "str", "difference": "str", "row": int, "strand": int}
    )
    fragments, molecules, present = (
        np.reshape([row[name] for row in rows], (-1, len(samples))) for name in ("fragments", "molecules", "present")
    )
    tpm = 1e6 * molecules / (molecules.sum(axis=0) + 1e-30)
    names = np.array(samples, object)
    found = found.assign(
        fragments=fragments.sum(axis=1), tpm=tpm.mean(axis=1), max_tpm=tpm.max(axis=1), sample_count=present.sum(axis=1)
    )
    found["samples"] = pd.array(["all" if own.all() else ",".join(names[own]) for own in present], "str")
    sure = found[(found.confidence >= filters.confidence) & (found.fragments >= 1)]
    threshold = (
        roc_threshold(sure.max_tpm.to_numpy(), sure.row.to_numpy() >= 0)
        if filters.abundance is None
        else filters.abundance
    )
    new = sure[(sure.row < 0) & (sure.max_tpm >= threshold) & ~sure.transcript_id.isin(known.transcript_id)]
    new = (
        new.sort_values("fragments", ascending=False, kind="stable")
        .drop_duplicates("transcript_id")
        .astype({"nearest": int})
    )
    extent = np.reshape([(exons[0, 0], exons[-1, 1], np.diff(exons).sum()) for exons in new.exons], (-1, 3)).astype(
        np.int64
    )
    new = _name_genes(
        new.assign(start=extent[:, 0], end=extent[:, 1], length=extent[:, 2]).sort_values(["start", "transcript_id"]),
        known,
    )

    exons = np.concatenate([np.c_[annotation.exon_start, annotation.exon_end], *new.exons])
    first_exon = offsets(np.r_[np.diff(annotation.first_exon), new.exons.map(len).to_numpy(int)])
    transcripts = pd.concat([known, new[known.columns.drop("family")].assign(family=0)], ignore_index=True)
    transcripts["family"] = pd.factorize(transcripts.gene_id)[0]
    measures = ["junction_reads", "fragments", "tpm", "max_tpm", "sample_count", "samples"]
    old = (
        found[found.row >= 0]
        .sort_values("fragments")
        .drop_duplicates("row", keep="last")
        .set_index("row")[measures]
        .reindex(known.index)
    )
    old = old.fillna(dict.fromkeys(measures[1:-1], 0)).assign(status="known", confidence=1.0)
    new = new.assign(status="new", nearest_known=known.transcript_id.reindex(new.nearest).array)
    table = pd.concat([old, new[["status", "nearest_known", "difference", "confidence", *measures]]], ignore_index=True)
    place = {
        "chromosome": np.array(annotation.contigs, object)[transcripts.start // CONTIG_STRIDE],
        "start": transcripts.start % CONTIG_STRIDE + 1,
        "end": transcripts.end % CONTIG_STRIDE,
        "strand": np.array(["minus", "unknown", "plus"])[transcripts.strand.to_numpy(int) + 1],
        "exons": np.diff(first_exon),
    }
    table = (
        transcripts[["transcript_id", "gene_id", "gene_name"]]
        .join(table[["status", "nearest_known", "difference", "confidence", *measures]])
        .assign(**place)
    )
    table = table.sort_values(["status", "confidence", "tpm"], ascending=False, kind="stable").set_index(
        "transcript_id"
    )
    return (
        Annotation(annotation.contigs, transcripts, first_exon, exons[:, 0].copy(), exons[:, 1].copy()),
        table.astype({"sample_count": int}),
        _answer(new, int((found.confidence < filters.confidence).sum()), threshold),
    )


def exons_of_new_genes(annotation: Annotation, isoforms: pd.DataFrame) -> pd.DataFrame:
    """The exons, 1-based and inclusive, of every transcript of the genes that have a new one."""
    rows = annotation.transcripts[annotation.transcripts.gene_id.isin(isoforms.gene_id[isoforms.status == "new"])]
    sizes = np.diff(annotation.first_exon)[rows.index]
    exon = spans(annotation.first_exon[rows.index], sizes)
    table = rows[["transcript_id", "gene_id", "gene_name"]].iloc[owners(offsets(sizes))].set_index("transcript_id")
    return table.assign(
        start=annotation.exon_start[exon] % CONTIG_STRIDE + 1, end=annotation.exon_end[exon] % CONTIG_STRIDE
    )


def _answer(new: pd.DataFrame, doubtful: int, threshold: float) -> str:
    text = f"Found {len(new):,} new isoforms in {new.gene_id.nunique():,} genes"
    text += f", of which {new.gene_id[new.nearest < 0].nunique():,} are new genes."
    text += f" Each reaches {threshold:.3g} TPM in some sample." * (threshold > 0)
    return text + f" A lower --min-confidence would add up to {doubtful:,} more." * (doubtful > 0)
