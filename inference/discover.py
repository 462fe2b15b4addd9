"""Find isoforms that the annotation lacks, from all of a study's alignments at once."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data.errors import InputError, require_choice
from data.example import EXAMPLE
from inference.engines.sampling import TARGET_ACCEPT, WARMUP, convergence_warnings, nuts_options
from inference.running.command import NUTS, Parser, as_list, as_path, documented, provenance, run

if TYPE_CHECKING:
    import pandas as pd

    from inference.running.results import Result

METHODS = ("map", "blasso", "nuts")
OUTPUTS = (
    "annotation.gtf",
    "isoforms.tsv",
    "exons.tsv",
    "sparsity_paths.tsv",
    "discover.json",
    "posterior.nc",
    "report.html",
)


@documented(nuts=NUTS)
def discover(
    samples: Path | str | pd.DataFrame | None = None,
    annotation: Path | str | None = None,
    genome: Path | str | None = None,
    *,
    example: bool = False,
    model: Any = None,
    priors: Any = None,
    method: str = "map",
    genes: str | Sequence[str] | None = None,
    warmup: int = WARMUP,
    target_accept: float = TARGET_ACCEPT,
    power: float | None = None,
    min_confidence: float = 0.8,
    min_tpm: float | str = 0.0,
    evidence: Path | str | None = None,
    out: Path | str | None = None,
    report: bool = True,
    seed: int = 0,
    threads: int | None = None,
    device: str | None = None,
    scheduler: Any = None,
) -> Result:
    """Find the isoforms that the annotation lacks.

    Args:
        samples: A sheet with the columns `sample` and `bam`.
        annotation: The known transcripts, if any.
        genome: A FASTA file, for splice motifs and GC bias.
        example: Whether to search the small study that comes with isopyro.
        model: A variant of `models.sparsity.model`, or its name as `"package.module:function"`.
        priors: A dict of hyperparameters, or a `models.priors.SparsityPriors`.
        method: `"map"`; `"blasso"`, which is the paper's; or `"nuts"`, which also samples `genes`.
        genes: Those to sample by NUTS, or whose BLasso paths to keep.
        {nuts}
        power: Of the Lp prior, as in `priors`.
        min_confidence: Of a new isoform.
        min_tpm: Of a new isoform in its best sample; or `"roc"` for the paper's rule.
        evidence: The folder in which read BAMs are kept. By default it is `evidence/` in `out`.
        {running}

    Returns:
        The tables `isoforms` and `exons`. With `out`, it also writes `annotation.gtf`, ready for `fit`.

    Example:
        >>> found = isopyro.discover(example=True, method="blasso", genes="EX11")
        >>> found.isoforms.query("status == 'new'")
    """
    facts = provenance("discover", locals())
    if example:
        samples = EXAMPLE / "samples.tsv"
        annotation = EXAMPLE / "incomplete.gtf"
        genome = EXAMPLE / "genome.fa.gz"
    if samples is None:
        raise InputError("`samples` is needed; or try `example=True`")
    require_choice("method", method, METHODS)
    nuts = nuts_options(warmup, target_accept)
    if not 0 <= min_confidence <= 1:
        raise InputError("`min_confidence` lies from 0 to 1")
    if (method == "nuts" and not genes) or (genes and not annotation):
        raise InputError("`method='nuts'` needs `genes`, and `genes` needs `annotation`")
    try:
        tpm_threshold = None if min_tpm == "roc" else float(min_tpm)
    except ValueError:
        raise InputError(f"`min_tpm` must be a number or roc, not {min_tpm}") from None
    genome, out = as_path(genome), as_path(out)

    import numpy as np

    from data.alignments.evidence import discard_others
    from data.annotation.transcripts import read_annotation
    from data.annotation.writing import write_gtf
    from data.naming import gene_rows
    from data.tables.sheet import read_sheet
    from inference.report.contents import of_discovery
    from inference.running.evidence import choose_store, start_reading
    from inference.running.methods import choose_methods, record
    from inference.running.output import EVIDENCE, deliver, staged
    from inference.running.results import Result
    from inference.running.workers import open_workers

    runs = read_sheet(samples)
    with staged(out, "discover", OUTPUTS) as (draft, scratch), open_workers(threads, device, scheduler) as workers:
        reading = start_reading(runs, choose_store(as_path(evidence), out, scratch), workers)
        known = read_annotation(Path(annotation)) if annotation else None
        chosen = gene_rows(known.transcripts, as_list(genes)) if known and genes else None

        from inference.discovery import catalogue, chains, pipeline

        (sparsity,) = choose_methods(model, [priors or {}, {} if power is None else {"power": power}], ["sparsity"])
        workers.require_models(sparsity.modules)
        libraries = dict(reading)
        choices = pipeline.DiscoverSettings(
            sparsity, method == "blasso", chosen, catalogue.Filters(min_confidence, tpm_threshold)
        )
        found = pipeline.discover_isoforms(known, libraries, genome, choices, scratch, workers)
        extended, isoforms, answer = found.catalogue
        tables = {"isoforms": isoforms, "exons": catalogue.exons_of_new_genes(extended, isoforms)}
        if method == "blasso" and genes:
            tables["sparsity_paths"] = chains.sparsity_paths(found)
        posterior = None
        if method == "nuts":
            posterior = chains.sparse_posterior(found, sparsity, runs["sample"].drop_duplicates(), nuts, seed)
        result = Result(answer, tables, convergence_warnings(posterior), facts | record([sparsity]), posterior)
        if out:
            is_new = np.arange(len(extended.transcripts)) >= len(known.transcripts if known else ())
            write_gtf(draft / "annotation.gtf", extended, np.where(is_new, "isopyro", "known"))
        deliver(result, draft if out else None, of_discovery if report else None)
        if out and evidence is None:
            discard_others(out / EVIDENCE, list(libraries.values()))
    return result


def load(folder: Path | str) -> Result:
    """The discovery that was written to a folder."""
    from inference.running.results import load_result

    return load_result(folder, "discover")


def main() -> None:
    parser = Parser("inference.discover", __doc__)
    add = parser.add_argument_group("input").add_argument
    add("--samples", type=Path, metavar="SHEET", help="with the columns sample and bam")
    add("--annotation", type=Path, metavar="GTF", help="the known transcripts, if any")
    add("--genome", type=Path, metavar="FASTA", help="for splice motifs and GC bias")
    add("--example", action="store_true", help="search the small study that comes with isopyro")
    add("--evidence", type=Path, metavar="DIR", help="where read BAMs are kept (default: evidence/ in --out)")
    add = parser.add_model_options().add_argument
    parser.add_nuts_options()
    add("--method", choices=METHODS, help="blasso is the paper's; nuts also writes posterior.nc for --genes")
    add("--genes", nargs="+", metavar="ID", help="to sample with nuts, or whose blasso paths to keep")
    add("--power", type=float, metavar="P", help="of the Lp prior (default: 0.5; 1 is Laplace's)")
    add("--min-confidence", type=float, metavar="P", help="of a new isoform (default: 0.8)")
    add(
        "--min-tpm", metavar="TPM", help="of a new isoform in its best sample, or roc for the paper's rule (default: 0)"
    )
    run(parser, discover)


if __name__ == "__main__":
    main()
