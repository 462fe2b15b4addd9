"""The public functions, timed inside one process as a notebook would call them."""

import time
from collections.abc import Callable
from pathlib import Path

from common import dispatch, show

from data.store import select
from design import plan
from design import plots as plan_plots
from design.simulate import simulate
from inference import compare, discover, fit, plots


def _twice(call: Callable[[], object]) -> dict[str, float]:
    """Figures are drawn too."""
    seconds = {}
    for turn in ("first", "again"):
        start = time.perf_counter()
        getattr(call(), "_repr_png_", lambda: None)()
        seconds[turn] = round(time.perf_counter() - start, 2)
    return seconds


def results(out: Path) -> None:
    """OUT, after speed.py has left fit, compare, discover and plan there: all that is done with their results."""
    fitted = fit.load(out / "fit")
    compared = compare.load(out / "compare")
    found = discover.load(out / "discover")
    planned = plan.load(out / "plan")
    gene, extended = compared.usage.gene_id.iloc[0], found.isoforms.gene_id.iloc[0]
    calls = {
        "fit.load": lambda: fit.load(out / "fit"),
        "compare.load": lambda: compare.load(out / "compare"),
        "discover.load": lambda: discover.load(out / "discover"),
        "plan.load": lambda: plan.load(out / "plan"),
        "select": lambda: select(fitted, gene),
        "Result.select": lambda: compared.select(gene),
        "plots.gene": lambda: plots.gene(fitted, gene),
        "plots.exon_bias": lambda: plots.exon_bias(fitted, gene),
        "plots.new_isoforms": lambda: plots.new_isoforms(found, extended),
    }
    for result, functions in [
        (fitted, [plots.bias, plots.fates, plots.pca]),
        (compared, [plots.ma, plots.volcano, plots.expression, plots.switches]),
        (planned, [plan_plots.curves, plan_plots.checks]),
    ]:
        calls |= {f"plots.{plot.__name__}": lambda plot=plot, result=result: plot(result) for plot in functions}
    for model in ("default", "treat", "lnnmv"):
        calls[f"compare, {model}"] = lambda model=model: compare.compare(fitted, model=model)
    show({name: _twice(call) for name, call in calls.items()})


def example(out: Path) -> None:
    """OUT: the analyses of the example."""
    fitted = fit.fit(example=True)
    calls = {
        "fit": lambda: fit.fit(example=True),
        "compare": lambda: compare.compare(fitted),
        "discover": lambda: discover.discover(example=True),
        "plan": lambda: plan.plan(fitted, replicates=3, fragments=[1e4, 4e4], fresh=True),
        "simulate": lambda: simulate(fitted, out=out / "simulate"),
    }
    show({name: _twice(call) for name, call in calls.items()})


if __name__ == "__main__":
    dispatch(results, example)
