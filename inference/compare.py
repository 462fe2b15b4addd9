"""Find the transcripts and genes whose expression changes, and the genes whose isoform usage does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data.errors import InputError, require_choice
from inference.engines.sampling import TARGET_ACCEPT, WARMUP, nuts_options
from inference.running.command import NUTS, Parser, as_list, as_path, documented, provenance, run

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from inference.running.results import Result

MODELS = ("default", "lnnmv", "gaga", "mmdiff", "treat", "censored", "censored-nb")
METHODS = ("map", "nuts")
NORMALISATIONS = ("peak", "quantile", "total", "none")
OUTPUTS = (
    "transcripts.tsv",
    "genes.tsv",
    "usage.tsv",
    "sample_checks.tsv",
    "stabilised_transcripts.tsv",
    "stabilised_genes.tsv",
    "compare.json",
    "posterior.nc",
    "report.html",
)


@documented(nuts=NUTS)
def compare(
    fit: Path | str | xr.DataTree | None = None,
    *,
    counts: Path | str | Sequence[Path | str] | pd.DataFrame | None = None,
    samples: Path | str | pd.DataFrame | None = None,
    tx2gene: Path | str | None = None,
    exclude: str | Sequence[str] | None = None,
    design: str = "~ condition",
    contrast: str | Sequence[Any] | Mapping[str, Any] | None = None,
    fold: float = 1.0,
    model: Any = "default",
    priors: Any = None,
    normalise: str = "peak",
    size_factors: str | Sequence[float] | Mapping[str, float] | pd.Series | None = None,
    control_genes: str | Sequence[str] | None = None,
    adjust_batch: str | None = None,
    method: str = "map",
    genes: str | Sequence[str] | None = None,
    warmup: int = WARMUP,
    target_accept: float = TARGET_ACCEPT,
    percentiles: Sequence[float] | None = None,
    bounds: Sequence[float] | None = None,
    bounds_by_group: bool = False,
    out: Path | str | None = None,
    report: bool = True,
    seed: int = 0,
    threads: int | None = None,
    device: str | None = None,
    scheduler: Any = None,
) -> Result:
    """Test every transcript and gene for a change in expression, and every isoform for a change in usage.

    Args:
        fit: What `fit` returned, or its folder.
        counts: In place of a fit: a table, or the files or folders of a quantifier.
        samples: A sheet of covariates. By default it is the fit's.
        tx2gene: A table of each transcript's gene.
        exclude: Samples to leave out.
        design: A formula, such as `"~ batch + condition"` or `"~ arm * time + (1 | subject)"`.
        contrast: A column, a level and its reference; a term, such as `"genotype:treatment"`; or a sum, such as
            `"b - (a + c) / 2"`. Several are a list of those, or a dict by name. By default it is the last term.
        fold: Only changes greater than this are called.
        model: `"default"`, `"lnnmv"`, `"gaga"`, `"mmdiff"`, `"treat"`, `"censored"` or `"censored-nb"`; or a variant
            of one in `models.expression` or `models.censored`, or its name as `"package.module:function"`.
        priors: A dict of that model's hyperparameters, or its dataclass from `models.priors`.
        normalise: `"peak"`, `"quantile"`, `"total"` or `"none"`.
        size_factors: Each sample's depth, in place of that: a column of the sheet, or the numbers.
        control_genes: Those to normalise on, which are known not to change.
        adjust_batch: A column to subtract first, as casper does. It is better put in `design`.
        method: `"nuts"` insists on `genes`.
        genes: Those to sample by NUTS, into `posterior`.
        {nuts}
        percentiles: Of a gene's counts, beyond which the censored models censor: two, or two for each group.
        bounds: The same, as counts.
        bounds_by_group: Whether the percentiles are taken in each group.
        {running}

    Returns:
        The tables `transcripts`, `genes`, `usage`, `sample_checks`, `stabilised_transcripts` and `stabilised_genes`.

    Example:
        >>> changes = isopyro.compare(result, contrast=["condition", "treated", "control"])
        >>> changes.genes.query("qvalue < 0.05")
    """
    facts = provenance("compare", locals())
    require_choice("normalise", normalise, NORMALISATIONS)
    require_choice("method", method, METHODS)
    if not 1 <= fold < 1e6:
        raise InputError("`fold` must be 1 or more: it is a ratio, not its logarithm")
    if method == "nuts" and not genes:
        raise InputError("`method='nuts'` needs `genes`")
    if genes and isinstance(model, str) and model == "treat":
        raise InputError("TREAT is a classical test, with no posterior for NUTS to sample: leave out `genes`")
    nuts = nuts_options(warmup, target_accept)
    censoring = _censoring(as_list(percentiles), as_list(bounds), bounds_by_group)

    from inference.changes.formulas.design import make_designs
    from inference.changes.pipeline import CompareSettings, run_comparison
    from inference.changes.preparation.inputs import read_inputs, read_normalisation
    from inference.report.contents import of_comparison
    from inference.running.methods import choose_methods
    from inference.running.output import deliver, staged
    from inference.running.workers import open_workers

    with staged(as_path(out), "compare", OUTPUTS) as (draft, _), open_workers(threads, device, scheduler) as workers:
        inputs = read_inputs(fit, counts, samples, tx2gene, as_list(exclude))
        (chosen,) = choose_methods(model, priors, MODELS)
        normalisation = read_normalisation(inputs, normalise, size_factors, as_list(control_genes), adjust_batch)
        settings = CompareSettings(chosen, fold, normalisation, as_list(genes), nuts, censoring, seed)
        result = run_comparison(inputs, make_designs(inputs.samples, design, contrast), settings, facts, workers)
        deliver(result, draft if out else None, partial(of_comparison, fit=inputs.fit) if report else None)
    return result


def load(folder: Path | str) -> Result:
    """The comparison that was written to a folder."""
    from inference.running.results import load_result

    return load_result(folder, "compare")


def _censoring(percentiles: list[float], bounds: list[float], by_group: bool) -> dict[str, Any]:
    """Four numbers are the reference group's two, then the other group's."""
    numbers = bounds or percentiles
    ordered = all(0 <= low < high for low, high in zip(numbers[::2], numbers[1::2], strict=False))
    if (bounds and percentiles) or len(numbers) not in (0, 2, 4) or not ordered or max(percentiles, default=0) > 100:
        raise InputError("give `percentiles` or `bounds` as LOWER UPPER, or as such a pair for each group")
    limits = {"lower": tuple(numbers[::2]), "upper": tuple(numbers[1::2])} if numbers else {}
    return limits | {"percentiles": not bounds, "by_group": by_group}


def main() -> None:
    parser = Parser("inference.compare", __doc__)
    add = parser.add_argument_group("input").add_argument
    add("--fit", type=Path, metavar="DIR", help="from inference.fit")
    add("--counts", type=Path, nargs="*", metavar="PATH", help="a table; or Salmon, kallisto or RSEM output")
    add("--samples", type=Path, metavar="SHEET", help="with the covariates (default: the fit's)")
    add("--tx2gene", type=Path, metavar="TABLE", help="each transcript's gene, and perhaps the gene's name")
    add("--exclude", nargs="+", metavar="SAMPLE")
    add = parser.add_argument_group("test").add_argument
    add("--design", metavar="FORMULA", help="such as '~ batch + condition' (default: '~ condition')")
    add(
        "--contrast",
        nargs="+",
        action="append",
        metavar="NAME",
        help="a column, a level and its reference (or rest); a term; or a sum like 'b - (a + c) / 2'. It may be given "
        "several times (default: the formula's last term)",
    )
    add("--fold", type=float, help="call only changes greater than this")
    add("--normalise", "--normalize", choices=NORMALISATIONS, help="default: peak, of the rows that do not change")
    add("--size-factors", metavar="COLUMN", help="of the sheet, with each sample's depth")
    add("--control-genes", nargs="+", metavar="ID", help="to normalise on")
    add("--adjust-batch", metavar="COLUMN", help="subtract a batch first, as casper does; better, put it in --design")
    add("--method", choices=METHODS, help="nuts also writes posterior.nc for --genes")
    add("--genes", nargs="+", metavar="ID")
    parser.add_model_options(MODELS)
    parser.add_nuts_options()
    add = parser.add_argument_group("censored models").add_argument
    add(
        "--percentiles",
        type=float,
        nargs="+",
        metavar="N",
        help="of a gene's counts, to censor beyond (default: 15 85)",
    )
    add("--bounds", type=float, nargs="+", metavar="N", help="counts to censor beyond; 4 numbers for two groups")
    add("--bounds-by-group", action="store_true", help="take the percentiles in each group")
    run(parser, compare)


if __name__ == "__main__":
    main()
