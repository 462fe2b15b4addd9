"""Write the sorted, indexed BAMs of a proposed design, with their sheet and the truth."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from design.options import STUDY, add_study_options
from inference.running.command import Parser, as_path, documented, provenance, run

if TYPE_CHECKING:
    import pandas as pd

    from inference.running.results import Result

OUTPUTS = ("bams", "samples.tsv", "truth.tsv", "annotation.gtf", "simulate.json", "report.html")


@documented(study=STUDY)
def simulate(
    fit: Any = None,
    *,
    out: Path | str,
    counts: Any = None,
    samples: Path | str | pd.DataFrame | None = None,
    tx2gene: Path | str | None = None,
    exclude: str | Sequence[str] | None = None,
    design: str = "~ condition",
    contrast: str | Sequence[str] | None = None,
    annotation: Path | str | None = None,
    genome: Path | str | None = None,
    typical: str = "human",
    replicates: int | str = 3,
    fragments: float | None = None,
    sequenced: bool = False,
    read_length: int | None = None,
    fragment_length: float | None = None,
    layout: str = "paired",
    effect: float | None = None,
    changed: float | None = None,
    model: Any = None,
    priors: Any = None,
    report: bool = True,
    seed: int = 0,
    threads: int | None = None,
    device: str | None = None,
    scheduler: Any = None,
) -> Result:
    """Write the BAMs of one design, with their sheet and the truth.

    Args:
        {study}
        genome: A FASTA file. Without it, reads have no sequence.
        model: A variant of the abundance model, which draws the exon bias; or of the default model of change, which
            draws expression; or a list of both.
        priors: A dict of their hyperparameters, or a list of their dataclasses.
        {running}

    Returns:
        The tables `samples` and `truth`.

    Example:
        >>> isopyro.simulate(result, replicates=2, fragments=2000, out="simulated").truth
    """
    facts = provenance("simulate", locals())

    from design.future.libraries import write_study
    from design.report import of_simulation
    from design.study import propose, read_pilot, stated_effects
    from inference.running.methods import choose_methods, record
    from inference.running.output import deliver, staged
    from inference.running.results import Result
    from inference.running.workers import open_workers

    with staged(Path(out), "simulate", OUTPUTS) as (draft, _), open_workers(threads, device, scheduler) as workers:
        methods = choose_methods(model, priors, ["abundance"], ["default"])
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
        tables = write_study(methods, pilot, proposals[0], stated, as_path(genome), draft, seed, workers)
        answer = (
            f"Wrote {len(tables['samples'])} libraries of about {proposals[0].fragments:,.0f} fragments, from "
            f"{len(tables['truth']):,} transcripts."
        )
        result = Result(answer, tables, [], facts)
        deliver(result, draft, of_simulation if report else None)
    return result


def main() -> None:
    parser = Parser("design.simulate", __doc__)
    add_study_options(parser, None)
    parser.add_argument("--genome", type=Path, metavar="FASTA", help="without it, reads have no sequence")
    parser.add_model_options(many=True)
    run(parser, simulate)


if __name__ == "__main__":
    main()
