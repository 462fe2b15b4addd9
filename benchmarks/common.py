"""What the benchmarks share. They read public data and an independent simulator from the folder `ISOPYRO_SHARED`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from itertools import product
from pathlib import Path
from threading import Thread

import psutil

from inference.running.command import configure_process

configure_process()

import pandas as pd  # noqa: E402

HERE = Path(__file__).parent
SHARED = Path(os.environ.get("ISOPYRO_SHARED", HERE.parents[1] / "shared"))
DATA = SHARED / "data"
FEATURE_COUNTS = ["featureCounts", "-p", "--countReadPairs", "-s", "2", "-T", "2"]
sys.path.append(str(SHARED / "yardstick"))
score = import_module("score")


def _watch(process: psutil.Process, peak: list[int]) -> None:
    while process.is_running():
        with suppress(psutil.Error):
            peak[0] = max(
                peak[0], sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
            )
        time.sleep(0.5)


def timed(*command: object) -> tuple[float, float]:
    """A command's seconds, and the peak memory of all its processes in GB."""
    start, peak = time.perf_counter(), [0]
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    Thread(target=_watch, args=(process, peak), daemon=True).start()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return round(time.perf_counter() - start, 1), round(max(usage.ru_maxrss * 1024, peak[0]) / 1e9, 2)


def peer(method: str, counts: pd.DataFrame, sheet: pd.DataFrame) -> pd.DataFrame:
    """The q-values of a method of `peers.R`, by id."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("counts", "sheet", "out")]
        counts.to_csv(paths[0], sep="\t")
        sheet.to_csv(paths[1], sep="\t", index=False)
        timed("Rscript", HERE / "peers.R", method, *paths)
        return pd.read_csv(paths[2], sep="\t", index_col="id", dtype={"id": str})


def truth(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "truth.tsv", sep="\t", index_col=0)


def linked_sheet(sim: Path, out: Path, samples: int, runs: int) -> Path:
    """A sheet of this many samples, each of this many runs. The simulator's BAMs are linked as often as that takes."""
    listed = pd.read_csv(sim / "samples.tsv", sep="\t")
    listed = listed.iloc[listed.groupby("condition").cumcount().argsort(kind="stable")]  # the groups in turn
    (folder := out / "bams").mkdir(parents=True, exist_ok=True)
    rows = []
    for sample, run in product(range(samples), range(runs)):
        source = listed.iloc[sample % len(listed)]
        if not (link := folder / f"{sample}_{run}.bam").exists():
            link.hardlink_to(sim / source.bam)
        rows.append({"sample": f"s{sample}", "condition": source.condition, "bam": link.name})
    pd.DataFrame(rows).to_csv(path := folder / f"{samples}_{runs}.tsv", sep="\t", index=False)
    return path


def show(rows: dict) -> None:
    print(pd.DataFrame(rows).T.to_string(float_format="{:.4g}".format), flush=True)


def dispatch(*benchmarks: Callable[..., None]) -> None:
    """Run the benchmark that the command line names, on the paths that follow."""
    named = {benchmark.__name__: benchmark for benchmark in benchmarks}
    if len(sys.argv) < 2 or sys.argv[1] not in named:
        sys.exit("\n".join(f"{name}: {benchmark.__doc__}" for name, benchmark in named.items()))
    named[sys.argv[1]](*map(Path, sys.argv[2:]))
