"""Whole processes, timed one after another on an otherwise idle machine. OUT is a scratch folder.

SIM is a folder of the simulator's. Each run of ours reads the BAMs afresh.
"""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from common import FEATURE_COUNTS, HERE, dispatch, linked_sheet, timed, truth
from tables import write_counts, write_exon_counts

from data.example import EXAMPLE
from data.tables.sheet import read_sheet
from inference.running.evidence import start_reading
from inference.running.workers import open_workers

FIT, COMPARE, DISCOVER = "inference.fit", "inference.compare", "inference.discover"
PLAN, SIMULATE = "design.plan", "design.simulate"


def _say(name: str, *command: object) -> None:
    print("{}: {} s, {} GB".format(name, *timed(*command)), flush=True)


def _ours(name: str, module: str, out: Path, runs: int = 1, **options: object) -> None:
    """An option is a value, a list of them, or True for a flag."""
    words = []
    for option, value in options.items():
        values = [] if value is True else value if isinstance(value, list) else [value]
        words += ["--" + option.replace("_", "-"), *values]
    for run in range(runs):
        shutil.rmtree(out, ignore_errors=True)
        _say(f"{name}, again" if run else name, sys.executable, "-m", module, "--out", out, *words)


def _empty_caches(out: Path) -> None:
    shutil.rmtree(out / "cache", ignore_errors=True)
    os.environ.update(ISOPYRO_CACHE=str(out / "cache"))


def _inputs(sim: Path, out: Path, samples: int = 2, runs: int = 1) -> dict[str, Path]:
    return {"samples": linked_sheet(sim, out, samples, runs), "annotation": sim / "annotation.gtf"}


def _stringtie(inputs: dict[str, Path], options: str) -> str:
    bams = " ".join(read_sheet(inputs["samples"]).bam)
    return f"ls {bams} | xargs -P 2 -I @ stringtie --rf {options} -G {inputs['annotation']} -o @.gtf @"


def example(out: Path) -> None:
    """OUT: every command on the example, with empty caches and then with full ones."""
    _empty_caches(out)
    _ours("fit", FIT, out / "fit", 2, example=True)
    _ours("compare", COMPARE, out / "compare", 2, fit=out / "fit")
    _ours("discover", DISCOVER, out / "discover", 2, example=True)
    _ours("plan", PLAN, out / "plan", 2, fit=out / "fit", replicates=3, fragments=[1e4, 4e4], fresh=True)
    _ours("simulate", SIMULATE, out / "simulate", 2, annotation=EXAMPLE / "annotation.gtf", fragments=1e4)
    _say("--help", sys.executable, "-m", FIT, "--help")


def with_jax_cache(out: Path) -> None:
    """OUT: fit the example, with JAX's persistent cache in place of ours."""
    import jax

    from inference.engines import compiling
    from inference.fit import fit

    def build(_: str, __: object, trace: Callable[[], compiling.Traced], ___: object) -> object:
        with compiling._tracing():
            lowered = trace().lower_batch()
        return lowered.compile(compiling.CPU_OPTIONS)

    jax.config.update("jax_compilation_cache_dir", str(out / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with patch.object(compiling, "_build", build):
        fit(example=True, out=out / "fit", threads=1)


def caches(out: Path) -> None:
    """OUT: the example's fit on one thread, twice under each cache of programs."""
    _ours("our cache", FIT, out / "fit", 2, example=True, threads=1)
    for name in ("JAX's cache", "JAX's cache, again"):
        shutil.rmtree(out / "fit")
        _say(name, sys.executable, __file__, "with_jax_cache", out)


def read(sheet: Path, out: Path) -> None:
    """SHEET OUT: only turn the BAMs into evidence."""
    shutil.rmtree(out / "evidence", ignore_errors=True)
    with open_workers() as workers:
        list(start_reading(read_sheet(sheet), out / "evidence", workers))


def fit(sim: Path, out: Path) -> None:
    """SIM OUT: two samples, beside featureCounts and stringtie -e. The first run has empty caches."""
    inputs = _inputs(sim, out)
    _empty_caches(out)
    _ours("default", FIT, out / "fit", 2, **inputs)
    _ours("--draws 0", FIT, out / "fit", **inputs, draws=0)
    _say("stringtie -e", "bash", "-c", _stringtie(inputs, "-e"))
    _ours("--genome", FIT, out / "fit", 2, **inputs, genome=sim / "genome.fa")
    _say("reading alone", sys.executable, __file__, "read", inputs["samples"], out)
    counting = [*FEATURE_COUNTS, "-a", inputs["annotation"]]
    _say("featureCounts", *counting, "-o", out / "counted", *read_sheet(inputs["samples"]).bam)


def devices(sim: Path, out: Path) -> None:
    """SIM OUT: fit on the CPU and on a GPU, each twice, since the first run compiles."""
    for device in ("cpu", "gpu"):
        _ours(device, FIT, out / "fit", 2, **_inputs(sim, out), device=device)


def growth(sim: Path, out: Path) -> None:
    """SIM OUT: fit on 2 samples, at 10 times their depth, and on 20 samples."""
    for samples, runs in [(2, 1), (2, 10), (20, 1)]:
        _ours(f"{samples} samples of {runs} runs", FIT, out / "fit", **_inputs(sim, out, samples, runs))


def cohort(sim: Path, out: Path) -> None:
    """SIM OUT: fit and compare on 200 samples."""
    _ours("fit", FIT, out / "fit", **_inputs(sim, out, 200))
    print(f"fit.nc: {(out / 'fit/fit.nc').stat().st_size / 1e9:.2f} GB")
    _ours("compare", COMPARE, out / "compare", fit=out / "fit")


def study(sim: Path, out: Path) -> None:
    """SIM OUT, with 3 replicates: fit on 3 v 3, and then compare, a plan of 12 designs, and simulate."""
    _ours("fit", FIT, out / "fit", **_inputs(sim, out, 6))
    _ours("compare", COMPARE, out / "compare", 2, fit=out / "fit")
    grid = {"replicates": [3, 6, 12], "fragments": [1e7, 3e7], "read_length": [50, 100]}
    _ours("plan", PLAN, out / "plan", fit=out / "fit", **grid)
    for fragments in (1e5, 1e6):
        _ours(f"simulate {fragments:g}", SIMULATE, out / "simulate", fit=out / "fit", fragments=fragments)


def nuts(sim: Path, out: Path) -> None:
    """SIM OUT: 100 genes with at least 30 fragments, at random, in 3 v 3."""
    true = truth(sim)
    counts = true.filter(like="count:").groupby(true.gene_id).sum().mean(axis=1)
    genes = list(counts[counts >= 30].sample(100, random_state=0).index)
    _ours("nuts", FIT, out / "nuts", 2, **_inputs(sim, out, 6), method="nuts", genes=genes)
    sampled = pd.read_csv(out / "nuts/diagnostics.tsv", sep="\t").dropna(subset="r_hat")
    print(sampled[["r_hat", "ess", "divergences"]].describe(percentiles=[0.5, 0.95]))
    print("R-hat over 1.05:", (sampled.r_hat > 1.05).sum())


def discover(sim: Path, out: Path) -> None:
    """SIM OUT: two samples, beside StringTie's assembly and merge; then 20 samples."""
    inputs = _inputs(sim, out)
    _ours("discover", DISCOVER, out / "discover", 2, **inputs, genome=sim / "genome.fa")
    assemblies = " ".join(read_sheet(inputs["samples"]).bam + ".gtf")
    merge = f"stringtie --merge -G {inputs['annotation']} -o {out}/merged {assemblies}"
    _say("StringTie", "bash", "-c", f"{_stringtie(inputs, '')}; {merge}")
    _ours("20 samples", DISCOVER, out / "discover", **_inputs(sim, out, 20), genome=sim / "genome.fa")


def compare(out: Path) -> None:
    """OUT: tables of counts, beside edgeR's quasi-likelihood pipeline."""
    for rows, samples in [(40_000, 6), (40_000, 100), (400_000, 6)]:
        inputs = write_counts(out, rows, samples)
        _ours(f"{rows} by {samples}", COMPARE, out / "compare", **inputs)
        _ours("--no-report", COMPARE, out / "compare", **inputs, no_report=True)
        _say("edgeR", "Rscript", HERE / "peers.R", "edger", *inputs.values(), out / "edger.tsv")


def censored(gtf: Path, out: Path) -> None:
    """GTF OUT: from exon counts of 1,000 genes in 200 samples, 120 of them paired."""
    _ours("fit", FIT, out / "fit", **write_exon_counts(gtf, out), draws=0, no_pool=True)
    _ours("censored", COMPARE, out / "censored", fit=out / "fit", model="censored", design="~ patient + condition")


if __name__ == "__main__":
    dispatch(
        example, with_jax_cache, caches, read, fit, devices, growth, cohort, study, nuts, discover, compare, censored
    )
