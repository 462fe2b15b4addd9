"""Forecast what each design of the next experiment would find, and choose among them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data.errors import InputError
from design.options import STUDY, add_study_options
from inference.running.command import Parser, as_path, documented, provenance, run

if TYPE_CHECKING:
    import pandas as pd

    from inference.running.results import Result

MODELS = ("default", "lnnmv", "gaga", "treat")
TARGETS = ("power", "calls", "mae", "share_error", "right_dominant")
TABLES = ("designs", "calls_by_table", "shares_by_expression", "shares_by_gene", "checks", "quantiles", "pilot_samples")
OUTPUTS = (*(f"{name}.tsv" for name in TABLES), "methods.txt", "plan.json", "report.html")


@documented(study=STUDY)
def plan(
    fit: Any = None,
    *,
    counts: Any = None,
    samples: Path | str | pd.DataFrame | None = None,
    tx2gene: Path | str | None = None,
    exclude: str | Sequence[str] | None = None,
    design: str = "~ condition",
    contrast: str | Sequence[str] | None = None,
    annotation: Path | str | None = None,
    typical: str = "human",
    replicates: int | str | Sequence[int | str] | None = None,
    fragments: float | Sequence[float] | None = None,
    sequenced: bool = False,
    read_length: int | Sequence[int] | None = None,
    fragment_length: float | Sequence[float] | None = None,
    layout: str = "paired",
    effect: float | None = None,
    changed: float | None = None,
    fresh: bool = False,
    resequence: bool = False,
    pairing: float | None = None,
    batches: int = 1,
    dropout: float = 0.0,
    model: Any = None,
    priors: Any = None,
    fold: float = 1.0,
    rule: Callable[[pd.DataFrame], Any] | None = None,
    library_cost: float = 100.0,
    gigabase_cost: float = 10.0,
    worth: float | None = None,
    dominant: bool = False,
    utility: Callable[[pd.Series], float] | None = None,
    budget: float | None = None,
    target: Sequence[Any] | None = None,
    draws: int = 100,
    out: Path | str | None = None,
    report: bool = True,
    seed: int = 0,
    threads: int | None = None,
    device: str | None = None,
    scheduler: Any = None,
) -> Result:
    """Forecast what each design would find, and choose one. Designs are all combinations of the values that are listed.

    Args:
        {study}
        fresh: Whether to use none of the pilot's samples.
        resequence: Whether to sequence one of the pilot's libraries further, to `fragments`.
        pairing: The part of their variance that the two samples of a pair share.
        batches: How many there are, each with both groups.
        dropout: The proportion of new samples that are lost.
        model: A variant of the abundance model, which draws and refits fragments; or a model of change as for
            `compare`, which makes the calls; or a list of one of each. A variant of the default also draws the truth.
        priors: A dict of their hyperparameters, or a list of their dataclasses.
        fold: Only changes greater than this are called.
        rule: Marks the rows to call, in a table like those of `compare`.
        library_cost: Of preparing one library.
        gigabase_cost: Of sequencing.
        worth: Of a true call, 10 by default; or for one sample, of 0.01 less error, 100 by default.
        dominant: For one sample, whether to value right dominant isoforms in place of error.
        utility: Gives the value of a row of `designs`.
        budget: The most that a design may cost.
        target: A column and a value, such as `["power", 0.8]`, for the cheapest design that reaches it.
        draws: The number of simulations.
        {running}

    Returns:
        The table `designs`, with the forecasts in detail and the checks of the model against the pilot.

    Example:
        >>> planned = isopyro.plan(result, replicates=[3, 4], fresh=True, draws=4)
        >>> planned.designs[["replicates", "power", "cost"]]
    """
    facts = provenance("plan", locals())
    for holds, message in [
        (fold >= 1, "`fold` must be 1 or more: it is a ratio, not its logarithm"),
        (0 <= dropout < 1 and 0 <= (pairing or 0) < 1, "`dropout` and `pairing` are shares, from 0 to under 1"),
        (batches >= 1 and not (batches > 1 and pairing is not None), "give `pairing`, or `batches` of 1 or more"),
        (2 <= draws <= 10_000, "`draws` must be from 2 to 10,000"),
        (
            min(library_cost, gigabase_cost) >= 0 and (worth is None or worth > 0),
            "costs cannot be negative, and `worth` must be positive",
        ),
        (not (resequence and replicates), "`resequence` plans one sample: leave out `replicates`"),
        (
            not target or (target[0] in TARGETS and str(target[1]).replace(".", "", 1).isdigit()),
            f"`target` takes one of {', '.join(TARGETS)}, then a number",
        ),
    ]:
        if not holds:
            raise InputError(message)

    from design.forecasting.decisions import Goals
    from design.future.samples import Analysis
    from design.pipeline import make_plan
    from design.report import of_plan
    from design.study import propose, read_pilot, stated_effects
    from inference.running.methods import choose_methods, record
    from inference.running.output import deliver, staged
    from inference.running.workers import open_workers

    with staged(as_path(out), "plan", OUTPUTS) as (draft, _), open_workers(threads, device, scheduler) as workers:
        methods = choose_methods(model, priors, ["abundance"], MODELS)
        workers.require_models([module for method in methods for module in method.modules])
        facts |= record(methods)
        pilot = read_pilot(
            fit,
            counts,
            samples,
            tx2gene=tx2gene,
            exclude=exclude,
            design=design,
            contrast=contrast,
            annotation=annotation,
            typical=typical,
            seed=seed,
        )
        proposals = propose(pilot, replicates, fragments, read_length, fragment_length, layout, sequenced)
        stated = stated_effects(pilot, effect, changed)
        # A pilot's samples cannot join a study whose effects or structure are other than its own.
        fresh = fresh or bool(pilot.typical_sd or (stated and pilot.design)) or pairing is not None or batches > 1
        aim = "true_calls" if replicates else "right_dominant" if dominant else "mae"
        aimed = (target[0], float(target[1])) if target else None
        goals = Goals(library_cost, gigabase_cost, worth or (10 if replicates else 100), aim, utility, budget, aimed)
        analysis = Analysis(methods[1], fold, rule, fresh, dropout, pairing, batches)
        result = make_plan(methods[0], pilot, proposals, analysis, stated, goals, resequence, draws, facts, workers)
        (draft / "methods.txt").write_text(result.facts["methods"] + "\n", "utf-8")
        deliver(result, draft if out else None, of_plan if report else None)
    return result


def load(folder: Path | str) -> Result:
    """The plan that was written to a folder."""
    from inference.running.results import load_result

    return load_result(folder, "plan")


def main() -> None:
    parser = Parser("design.plan", __doc__)
    add_study_options(parser, "+")
    add = parser.add_argument_group("the study").add_argument
    add("--fresh", action="store_true", help="use none of the pilot's samples")
    add("--resequence", action="store_true", help="sequence one of the pilot's libraries further, to --fragments")
    add("--pairing", type=float, metavar="SHARE", help="samples come in pairs, which share this much of their variance")
    add("--batches", type=int, metavar="N", help="each with both groups")
    add("--dropout", type=float, metavar="SHARE", help="of new samples that are lost")
    add("--fold", type=float, help="call only changes greater than this")
    add("--draws", type=int, metavar="N", help="simulations (default: 100)")
    parser.add_model_options(MODELS, many=True)
    add = parser.add_argument_group("the decision").add_argument
    add("--library-cost", type=float, metavar="X", help="default: 100")
    add("--gigabase-cost", type=float, metavar="X", help="default: 10")
    add("--worth", type=float, metavar="X", help="of a true call (default: 10), or of 0.01 less error (100)")
    add("--dominant", action="store_true", help="for one sample, value right dominant isoforms in place of error")
    add("--budget", type=float, metavar="X")
    add("--target", nargs=2, metavar=("COLUMN", "VALUE"), help="find the cheapest design that reaches, say, power 0.8")
    run(parser, plan)


if __name__ == "__main__":
    main()
