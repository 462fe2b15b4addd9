"""A stored program is found by what was traced, and a cache that is damaged or missing only costs time."""

import os
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

from data.kernels import kernel
from inference.compare import compare
from inference.engines import batching, compiling
from inference.engines.devices import current_device
from inference.engines.traces import traced_afresh
from inference.fit import fit
from inference.running.workers import open_workers
from models import abundance, expression
from tests.helpers import count_study

ROOT = Path(__file__).parents[2]


def test_a_patched_model_is_used_and_a_later_stock_run_is_untouched(example, monkeypatch):
    def prior(locus, concentration, *others, stock=abundance.IsoformPrior):
        return stock(locus, 100 * concentration, *others)

    before = fit(example=True, draws=0).unpooled.counts
    with monkeypatch.context() as patch:
        patch.setattr(abundance, "IsoformPrior", prior)
        assert abs(fit(example=True, draws=0).unpooled.counts - before).max() > 10
    np.testing.assert_array_equal(fit(example=True, draws=0).unpooled.counts, before)
    np.testing.assert_array_equal(before, example.unpooled.counts)


def test_a_cold_cache_keeps_each_model_apart_and_survives_truncation(tmp_path, monkeypatch):
    monkeypatch.setenv("ISOPYRO_CACHE", str(tmp_path))
    counts, sheet, _ = count_study(np.random.default_rng(0), genes=200)

    def effects():
        genes = compare(counts=counts, samples=sheet).genes
        return (genes.probability * genes.log2_effect)[counts.index]

    with monkeypatch.context() as patch:
        patch.setattr(expression, "scaled_inverse_chi2", lambda degrees, scale: dist.InverseGamma(degrees, 2.0))
        patched = effects()
    stock = effects()
    assert (stock - patched).abs().max() > 0.1
    sizes = {path: path.stat().st_size for path in tmp_path.iterdir()}
    for path, size in sizes.items():
        os.truncate(path, size // 2)
    np.testing.assert_array_equal(effects(), stock)
    assert sum(path.stat().st_size > 0.9 * size for path, size in sizes.items()) == len(sizes) / 2


def test_work_stays_in_threads_where_processes_would_miss_a_patch(monkeypatch):
    monkeypatch.setattr(abundance, "MAX_LOG_SHAPE", 10.0)
    with open_workers(2) as workers, workers.for_python(large=True) as chosen:
        assert next(chosen.map("", lambda _: os.getpid(), [0])) == os.getpid()


def scaled_by(factor, offset):
    """A kernel whose constant and callee are in other modules, as far as it can tell."""
    callee, caller = {"OFFSET": offset, "__name__": __name__}, {"FACTOR": factor, "__name__": __name__}
    exec("def shift(x): return x + OFFSET", callee)
    caller["shift"] = kernel(callee["shift"])
    exec("def scale(x): return FACTOR[0] * shift(x)", caller)
    return kernel(caller["scale"])


def test_a_kernel_follows_its_constants_and_callees(tmp_path, monkeypatch):
    monkeypatch.setenv("ISOPYRO_CACHE", str(tmp_path))
    assert [scaled_by(np.array([factor]), offset)(1) for factor, offset in [(2, 1), (3, 1), (2, 4)]] == [4, 6, 10]
    again = scaled_by(np.array([2]), 1)
    assert again(1) == 4 and again.stats.cache_hits
    for path in tmp_path.iterdir():
        os.truncate(path, 100)
    assert scaled_by(np.array([2]), 1)(1) == 4


def test_nothing_needs_a_writable_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.delenv("ISOPYRO_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    counts, sheet, _ = count_study(np.random.default_rng(0), genes=200)
    assert scaled_by(np.array([2]), 1)(1) == 4 and compare(counts=counts, samples=sheet).genes.qvalue.min() < 0.05
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_nor_a_home(monkeypatch):
    def no_home(_):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.delenv("ISOPYRO_CACHE", raising=False)
    monkeypatch.setattr("data.cache.user_cache_path", no_home)
    assert scaled_by(np.array([2]), 1)(1) == 4


def test_the_callers_default_device_reaches_the_workers(example):
    with jax.default_device("cpu"):
        assert current_device() == jax.devices("cpu")[0]
        with open_workers(2) as workers:
            assert next(workers.map("", lambda _: jax.default_device.value, [0])) == jax.devices("cpu")[0]
        np.testing.assert_array_equal(fit(example=True, draws=0).unpooled.counts, example.unpooled.counts)


def test_a_device_need_not_tell_its_memory(monkeypatch):
    monkeypatch.setattr(batching, "current_device", lambda: SimpleNamespace(platform="gpu", memory_stats=lambda: None))
    assert batching.chunk_size(1 << 16, 128) == batching.UNSTATED_BYTES // batching.BYTES_PER_CELL >> 16


@pytest.mark.parametrize(
    ("stranger", "module"),
    [("data.py", "inference.fit"), ("models/__init__.py", "inference.compare"), ("inference.py", "design.plan")],
)
def test_a_working_folder_that_hides_a_package_gets_one_line_with_a_way_out(stranger, module, tmp_path):
    (tmp_path / stranger).parent.mkdir(exist_ok=True)
    (tmp_path / stranger).write_text("raise SystemExit('not ours')")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}, "capture_output": True, "text": True}
    hidden = subprocess.run([sys.executable, "-m", module, "--help"], **options)
    assert hidden.returncode == 1 and hidden.stderr.count("\n") == 1 and "python -P" in hidden.stderr
    assert subprocess.run([sys.executable, "-P", "-m", module, "--help"], **options).returncode == 0


FACTOR = 2


def test_one_trace_serves_a_family_and_a_change_reaches_all_of_it(tmp_path, monkeypatch):
    monkeypatch.setenv("ISOPYRO_CACHE", str(tmp_path))
    traces = []

    def scaled(values):
        traces.append(values.shape)
        return FACTOR * values

    def analysis(lengths):
        traces.clear()
        with traced_afresh():
            program = batching.batched(scaled, double=False, family=lambda _: "all")
            return [program(np.ones((1, length))).sum() / length for length in lengths]

    assert analysis([1, 2, 3]) == [2, 2, 2] and len(traces) == 3
    assert analysis([3, 1, 2]) == [2, 2, 2] and len(traces) == 1
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "FACTOR", 5)
        assert analysis([2, 3, 1]) == [5, 5, 5]
    assert analysis([2, 3, 1]) == [2, 2, 2] and len(traces) == 1


def test_programs_are_dropped_before_their_mappings_run_out(monkeypatch):
    monkeypatch.setattr(compiling, "MAX_MAPPINGS", 0)
    monkeypatch.setattr(compiling, "_loaded", OrderedDict())
    program = batching.batched(jax.numpy.sum, double=False)
    assert [program(np.ones((1, length)))[0] for length in [*range(1, 9), 1]] == [*range(1, 9), 1]
    assert len(compiling._loaded) <= 4
