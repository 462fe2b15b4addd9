"""Nothing is lost, and users' text stays text."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from data.errors import InputError, require_file
from data.example import EXAMPLE
from design.forecasting import forecasts
from design.plan import plan
from inference.compare import compare, load
from inference.fit import fit
from inference.running import output
from inference.running.workers import open_workers
from tests.helpers import example_sheet, table

ROOT = Path(__file__).parents[2]


def visible(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*") if path.is_file()}


def write(out, version, names=("a", "b")):
    with output.staged(out, "test", names) as (draft, _):
        for name in names:
            (draft / name).write_text(version)


@pytest.mark.parametrize("survived", range(7))
def test_a_kill_at_any_move_leaves_one_version(survived, tmp_path, monkeypatch):
    write(tmp_path, "old")
    left = [survived]

    def mortal(move):
        def moved(*arguments, **options):
            left[0] -= 1
            if left[0] < 0:
                raise KeyboardInterrupt
            return move(*arguments, **options)

        return moved

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", mortal(Path.rename))
        patch.setattr(Path, "replace", mortal(Path.replace))
        patch.setattr(Path, "unlink", mortal(Path.unlink))
        try:
            write(tmp_path, "new")
        except KeyboardInterrupt:
            assert len(set(visible(tmp_path).values())) <= 1
    output.finish_move(tmp_path)
    assert visible(tmp_path) == dict.fromkeys("ab", "new" if survived else "old")


def test_two_runs_cannot_share_a_folder_nor_replace_a_strangers_file(tmp_path):
    with output.staged(tmp_path, "one", []), pytest.raises(InputError, match="another run"):
        write(tmp_path, "two")
    (tmp_path / "a").write_text("mine")
    with pytest.raises(InputError, match="was not written by"):
        write(tmp_path, "new")
    assert visible(tmp_path) == {"a": "mine"}


@pytest.mark.parametrize("whole_folders", [False, True])
def test_a_rerun_keeps_the_users_files_among_its_own(whole_folders, example_folder, tmp_path):
    """The first release's manifest names whole folders."""
    out = shutil.copytree(example_folder, tmp_path / "out")
    if whole_folders:
        names = [path.name for path in out.glob("[!.]*") if path.name != "evidence"]
        (out / output.MANIFEST).write_text(json.dumps({"fit": names}))
    mine = ["salmon/notes.txt", "salmon/control1/notes.txt", "salmon/treated3/aux_info/notes.txt"]
    mine += ["salmon/real/quant.sf", "salmon/real/cmd_info.json", "multiqc/report.html", "evidence/x/library.json"]
    for name in mine:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text("mine")
    backup = shutil.copytree(out / "salmon/control2", out / "salmon/backup")
    fit(example_sheet()[:4], EXAMPLE / "annotation.gtf", out=out, draws=0, report=False)
    assert all((out / name).read_text() == "mine" for name in mine)
    assert (backup / "quant.sf").exists()
    assert not (out / "salmon/treated2").exists() and not (out / "salmon/treated3/quant.sf").exists()
    assert not list(out.glob("salmon/[ct]*/aux_info/bootstrap")) and len(list(out.glob("evidence/*/chains.npy"))) == 4


def test_a_users_file_in_the_way_of_a_new_one_is_not_replaced(tmp_path):
    def write_in_folder(*names):
        with output.staged(tmp_path, "test", ["folder"]) as (draft, _):
            (draft / "folder").mkdir()
            for name in names:
                (draft / "folder" / name).write_text("ours")

    write_in_folder("a")
    (tmp_path / "folder/b").write_text("mine")
    with pytest.raises(InputError, match="b was not written by"):
        write_in_folder("a", "b")
    assert visible(tmp_path / "folder") == {"a": "ours", "b": "mine"}


def command(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)], cwd=ROOT, stderr=subprocess.PIPE, text=True, **options
    )


def test_a_killed_fit_and_a_full_disk_leave_earlier_results(example_folder, tmp_path):
    out = shutil.copytree(example_folder, tmp_path / "out")
    before = (out / "tpm.tsv").read_bytes()
    with command("inference.fit", "--example", "--out", out, "--seed", 5) as process:
        while not list(out.glob(f"{output.DRAFT}/*/batch*")) and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL

    limit = (
        "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN); "
        "resource.setrlimit(resource.RLIMIT_FSIZE, [200_000] * 2)"
    )
    full = subprocess.run(
        [sys.executable, "-c", f"{limit}; from inference.fit import main; main()", "--example", "--out", out],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert full.returncode == 1 and full.stderr.startswith("error:") and full.stderr.count("\n") == 1
    assert (out / "tpm.tsv").read_bytes() == before and not (out / output.DRAFT).exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["inference.fit", "--samples", "absent.tsv", "--annotation", "a.gtf"], "absent.tsv does not exist"),
        (["inference.fit", "--example", "--out", ROOT / "LICENSE/out"], "Not a directory"),
        (["inference.compare", "--fold", "0.5"], "--fold"),
        (["design.plan", "--draws", "many"], "--draws"),
    ],
)
def test_a_fault_is_one_line(arguments, cause):
    with command(*arguments) as process:
        message = process.stderr.read()
    assert process.returncode and message.count("\n") == 1 and cause in message


def test_importing_changes_no_setting_and_help_loads_nothing_heavy():
    script = """
import os, sys
import inference.fit, inference.compare, inference.discover, design.plan, design.simulate
assert not {"numpy", "jax", "pandas"} & set(sys.modules)
import jax, numpyro
before = dict(jax.config.values), dict(os.environ)
import inference.abundance.pipeline, inference.discovery.pipeline, inference.changes.chains, design.pipeline
assert before == (dict(jax.config.values), dict(os.environ))
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="there is a GPU")
def test_a_missing_gpu_is_an_error():
    with pytest.raises(InputError, match="no GPU"):
        fit(example=True, device="gpu")


def test_a_changed_bam_is_read_again(tmp_path, example):
    sheet = example_sheet()
    sheet.loc[0, "bam"] = shutil.copy(EXAMPLE / "control1.bam", str(tmp_path / "own.bam"))
    options = {"annotation": EXAMPLE / "annotation.gtf", "draws": 0, "evidence": tmp_path / "evidence"}
    fit(sheet, **options)
    stamps, stat = {path: path.stat().st_mtime_ns for path in tmp_path.glob("evidence/*/*")}, os.stat(sheet.bam[0])  # noqa: PTH116
    shutil.copy(EXAMPLE / "treated1.bam", sheet.bam[0])
    os.utime(sheet.bam[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert fit(sheet, **options).libraries.fragments[0] == example.libraries.fragments[3]
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())


NAMES = ["../x", "<b>", "=1+1", 'a"b', "$\\x{$é", ".."]


def test_awkward_names_stay_names(tmp_path):
    sheet = example_sheet().assign(sample=NAMES, condition=["<script>alert(1)</script>"] * 3 + ["@sum"] * 3)
    fitted = fit(sheet, EXAMPLE / "annotation.gtf", out=tmp_path / "fit")
    compare(tmp_path / "fit", out=tmp_path / "compare")
    assert list(fitted.pooled.library.values) == list(load(tmp_path / "compare").sample_checks.index) == NAMES
    assert len(list(tmp_path.glob("fit/salmon/*/quant.sf"))) == len(list(tmp_path.rglob("quant.sf"))) == 6
    from_folders = compare(counts=tmp_path / "fit/salmon", samples=sheet).sample_checks.fragments
    np.testing.assert_allclose(from_folders, fitted.unpooled.counts.sum("transcript"), rtol=1e-4)
    assert table(tmp_path / "fit/tpm.tsv").columns[2] == "'=1+1"
    for page in tmp_path.glob("*/report.html"):
        assert (
            "<b>" not in page.read_text()
            and "<script>alert" not in page.read_text()
            and "&lt;b&gt;" in page.read_text()
        )


def test_a_cluster_gives_the_same_result_though_a_worker_dies(example, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "memory_limit": 0,
    }
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):
        workers = client.run(os.getpid)
        submit = client.submit
        submitted = []

        def submit_and_kill(*arguments, **keywords):
            submitted.append(submit(*arguments, **keywords))
            if len(submitted) == 16:  # while bias is being learned
                os.kill(next(iter(workers.values())), signal.SIGKILL)
            return submitted[-1]

        client.submit = submit_and_kill
        fitted = fit(example=True, scheduler=client, out=tmp_path, report=False)
    assert len(submitted) > 16
    np.testing.assert_array_equal(fitted.pooled.tpm, example.pooled.tpm)


def test_processes_give_what_threads_give(monkeypatch):
    options = {"replicates": 4, "draws": 2, "rule": lambda calls: calls.qvalue < 0.2, "threads": 2}
    by_threads = plan(**options).designs
    monkeypatch.setattr(forecasts, "MANY_STUDIES", 0)
    pd.testing.assert_frame_equal(plan(**options).designs, by_threads)
    with open_workers(2) as workers, workers.for_python(large=True) as processes:
        assert next(processes.map("", lambda _: os.getpid(), [0])) != os.getpid()
        with pytest.raises(InputError, match="absent does not exist"):
            next(processes.map("", require_file, [Path("absent")], ["sheet"]))
