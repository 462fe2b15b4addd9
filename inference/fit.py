"""Estimate isoform abundances, with their uncertainty, from a study's alignments or exon counts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data.errors import InputError, require_choice
from data.example import EXAMPLE
from inference.engines.sampling import TARGET_ACCEPT, WARMUP, nuts_options
from inference.running.command import NUTS, Parser, as_list, as_path, documented, provenance, run

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

METHODS = ("map", "nuts")
SPREAD = 0.25  # the sd of a stated fragment length over its mean, unless that is stated too


@documented(nuts=NUTS)
def fit(
    samples: Path | str | pd.DataFrame | None = None,
    annotation: Path | str | None = None,
    genome: Path | str | None = None,
    *,
    example: bool = False,
    exon_counts: Path | str | Sequence[Path | str] | None = None,
    model: Any = None,
    priors: Any = None,
    method: str = "map",
    genes: str | Sequence[str] | None = None,
    draws: int | None = None,
    warmup: int = WARMUP,
    target_accept: float = TARGET_ACCEPT,
    fragment_length: float | Sequence[float] | None = None,
    pool: bool = True,
    per_sample_bias: bool = False,
    evidence: Path | str | None = None,
    out: Path | str | None = None,
    report: bool = True,
    seed: int = 0,
    threads: int | None = None,
    device: str | None = None,
    scheduler: Any = None,
) -> xr.DataTree:
    """Estimate every transcript's abundance in every sample.

    Args:
        samples: A sheet with the columns `sample` and `bam`, and any covariates.
        annotation: A GTF or GFF3 file.
        genome: A FASTA file, with which priming and GC bias are learned.
        example: Whether to fit the small study that comes with isopyro.
        exon_counts: A table or DEXSeq's files, in place of BAMs.
        model: A variant of `models.abundance.model`, or its name as `"package.module:function"`.
        priors: A dict of hyperparameters, or a `models.priors.AbundancePriors`.
        method: `"map"` draws short Hamiltonian paths from the mode. `"nuts"` is slower, and diagnosed by R-hat.
        genes: Those whose whole chains are kept. NUTS then samples these alone.
        draws: From the posterior, of which there are 100 by default. With 0, estimates are at the mode.
        {nuts}
        fragment_length: The mean and perhaps the sd, of single-end libraries.
        pool: Whether samples share information about isoform shares.
        per_sample_bias: Whether each sample has a separate exon bias.
        evidence: The folder in which read BAMs are kept. By default it is `evidence/` in `out`.
        {running}

    Returns:
        The tree of `fit.nc`. With `out` it is read lazily from there; without, nothing is kept on disk.

    Example:
        >>> result = isopyro.fit(example=True)
        >>> result.pooled.share.to_pandas()
    """
    attributes = provenance("fit", locals())
    if example:
        if samples is not None or annotation:
            raise InputError("the example brings its `samples` and `annotation`")
        samples = EXAMPLE / "samples.tsv"
        annotation = EXAMPLE / "annotation.gtf"
        genome = EXAMPLE / "genome.fa.gz"
    if annotation is None or (samples is None and not exon_counts):
        raise InputError("`samples` and `annotation` are needed; or try `example=True`")
    require_choice("method", method, METHODS)
    nuts = nuts_options(warmup, target_accept) if method == "nuts" else None
    genome = as_path(genome)
    out = as_path(out)
    lengths = _fragment_length(as_list(fragment_length))

    from data.alignments.evidence import discard_others
    from data.annotation.genome import read_exon_bases
    from data.annotation.transcripts import read_annotation
    from data.naming import gene_rows
    from data.store import FILE, open_fit
    from data.tables.exon_counts import read_exon_counts
    from data.tables.sheet import covariates, read_sheet
    from inference.abundance import settings
    from inference.abundance.output import tables
    from inference.abundance.output.quality import review
    from inference.report.contents import of_fit
    from inference.report.multiqc import write_multiqc
    from inference.running.evidence import choose_store, start_reading
    from inference.running.methods import choose_methods
    from inference.running.output import EVIDENCE, announce, staged
    from inference.running.workers import open_workers

    runs = None if samples is None else read_sheet(samples)
    with (
        staged(out, "fit", [FILE, "report.html", "multiqc", *tables.NAMES]) as (draft, scratch),
        open_workers(threads, device, scheduler) as workers,
    ):
        if runs is None or exon_counts is not None or ("exon_counts" in runs and "bam" not in runs):
            counts = read_exon_counts(runs, [Path(path) for path in as_list(exon_counts)], Path(annotation))
            runs, reading = counts.runs, None
        else:
            reading = start_reading(runs, choose_store(as_path(evidence), out, scratch), workers)
        sheet = covariates(runs)
        transcripts = read_annotation(Path(annotation))
        chosen = gene_rows(transcripts.transcripts, as_list(genes)) if genes else None
        numbers = settings.count_draws(draws, len(sheet), method == "nuts", chosen is not None)
        bases = read_exon_bases(genome, transcripts) if genome else None

        # JAX loads while the workers read.
        from inference.abundance.pipeline import fit_study
        from inference.abundance.studies.alignments import learn_study
        from inference.abundance.studies.counts import Study
        from inference.abundance.studies.exon_tables import learn_tables

        (abundance,) = choose_methods(model, priors, ["abundance"])
        workers.require_models(abundance.modules)
        choices = settings.FitSettings(
            abundance, nuts, *numbers, pool and len(sheet) > 1, per_sample_bias, seed, chosen
        )
        libraries = dict(reading or {})
        study: Study = (
            learn_study(transcripts, bases, libraries, lengths, scratch, workers)
            if libraries
            else learn_tables(transcripts, bases, counts, lengths[0] if lengths else None, workers)
        )
        fit_study(study, sheet, choices, attributes, draft, scratch, out is not None, workers)
        with open_fit(draft) as result:
            reviewed = review(result)
            announce(reviewed, out and draft, partial(of_fit, fit=result) if report else None)
            if out is None:
                return result.load()
        write_multiqc(draft / "multiqc", reviewed.libraries)
        if libraries and evidence is None:
            discard_others(out / EVIDENCE, list(libraries.values()))
    return open_fit(out)


def load(folder: Path | str) -> xr.DataTree:
    """The fit that was written to a folder. Values are read when they are used."""
    from data.store import open_fit

    return open_fit(folder)


def _fragment_length(stated: list[float]) -> tuple[float, float] | None:
    if not stated:
        return None
    mean, sd = (*stated, SPREAD * stated[0])[:2]
    if len(stated) > 2 or not (20 <= mean <= 900 and 1 <= sd <= mean):
        raise InputError("`fragment_length` takes a mean from 20 to 900 bases, and perhaps an sd from 1 to that mean")
    return mean, sd


def main() -> None:
    parser = Parser("inference.fit", __doc__)
    add = parser.add_argument_group("input").add_argument
    add("--samples", type=Path, metavar="SHEET", help="with the columns sample and bam")
    add("--annotation", type=Path, metavar="GTF", help="GTF or GFF3, plain or gzipped")
    add("--genome", type=Path, metavar="FASTA", help="to learn priming and GC bias")
    add("--exon-counts", type=Path, nargs="*", metavar="PATH", help="in place of BAMs: a table, or DEXSeq's files")
    add("--example", action="store_true", help="fit the small study that comes with isopyro")
    add("--evidence", type=Path, metavar="DIR", help="where read BAMs are kept (default: evidence/ in --out)")
    add = parser.add_model_options().add_argument
    parser.add_nuts_options()
    add("--method", choices=METHODS, help="map gives fast draws round the mode (default); nuts is exact")
    add("--genes", nargs="+", metavar="ID", help="keep whole chains for these genes, and use nuts on them alone")
    add("--draws", type=int, metavar="N", help="posterior draws; 0 for none (default: 100, and 20 to 40 unpooled)")
    add("--fragment-length", type=float, nargs="+", metavar=("MEAN", "SD"), help="of single-end libraries")
    add("--no-pool", dest="pool", action="store_false", help="share no information on isoform shares between samples")
    add("--per-sample-bias", action="store_true", help="give each sample its own exon bias")
    run(parser, fit)


if __name__ == "__main__":
    main()
