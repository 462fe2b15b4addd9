"""The package as a Python user meets it."""

import subprocess
import sys

import pytest
from matplotlib.figure import Figure

import isopyro
from data.errors import InputError
from data.schema import GROUPS
from docs import generate


def test_importing_it_loads_nothing_heavy():
    code = (
        "import sys, isopyro, models; isopyro.fit, isopyro.plan; print(*{'jax', 'numpy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_the_generated_pages_are_up_to_date():
    for path, text in generate.pages().items():
        assert path.read_text("utf-8") == text, "run python docs/generate.py"


def test_the_examples_in_the_docstrings_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(generate.SETUP, names := {})
    for name, function in generate.FUNCTIONS.items():
        if ".plots." in name:
            assert isinstance(eval(generate.example(function), names), Figure)
        else:
            exec(generate.example(function), names)
    assert names["planned"].designs.power.notna().all() and len(isopyro.load("simulated").samples) == 4


def test_a_fit_has_the_dimensions_that_are_declared(example):
    for name, group in example.children.items():
        for key, variable in group.data_vars.items():
            assert (variable.dims, variable.description) == GROUPS[name].variables[key]


def test_any_result_is_loaded_and_its_genes_selected_in_one_way(example, example_folder, tmp_path):
    isopyro.compare(example, out=tmp_path, genes=["EX2", "EX5"], report=False)
    fit, changes = isopyro.load(example_folder), isopyro.load(tmp_path)
    for name in ("EX2", "G02", "TX02.3"):
        chosen = isopyro.select(changes, name)
        transcripts = isopyro.select(fit, name).pooled.transcript.values, chosen.posterior.posterior.transcript.values
        assert {*chosen.transcripts.index} == {*transcripts[0]} == {*transcripts[1]} == {"TX02.1", "TX02.2", "TX02.3"}
        assert list(chosen.genes.index) == ["G02"] and len(chosen.sample_checks) == 6
    (tmp_path / "fit.nc").hardlink_to(example_folder / "fit.nc")
    with pytest.raises(InputError, match="fit and compare"):
        isopyro.load(tmp_path)
    assert isopyro.load(tmp_path, "compare").answer == changes.answer


def test_an_error_names_arguments_in_python_and_flags_in_a_shell(tmp_path):
    with pytest.raises(InputError, match="`method='nuts'` needs `genes`"):
        isopyro.compare("fit", method="nuts")
    command = [sys.executable, "-m", "inference.compare", "--fit", "fit", "--method", "nuts"]
    shell = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (shell.returncode, shell.stderr) == (1, "error: --method nuts needs --genes\n")
