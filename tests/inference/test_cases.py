"""Inputs in the forms that users really have, each with its right result."""

import numpy as np
import pytest

from data.errors import InputError
from inference.compare import compare
from inference.fit import fit
from tests.helpers import CASES, table

TABLE = table(CASES / "cases.tsv", keep_default_na=False)
TRUTH = table(CASES / "base/truth.tsv")


def counts_of(annotation, samples):
    counts = fit(CASES / samples, CASES / annotation, draws=0).unpooled.counts.to_pandas().T
    return counts.loc[TRUTH.index].to_numpy()


@pytest.fixture(scope="module")
def base():
    return counts_of("base/annotation.gtf", "base/samples.tsv")


@pytest.mark.parametrize("name", TABLE.index[TABLE.expect != "error"])
def test_counts(name, base):
    case = TABLE.loc[name]
    expected, fragments, share = (base, 2, 0.02) if case.expect == "same" else (TRUTH.to_numpy(), 30, 0.15)
    assert (
        np.abs(counts_of(case.annotation, case.samples) - expected) <= np.maximum(fragments, share * expected)
    ).all()


@pytest.mark.parametrize("name", TABLE.index[TABLE.expect == "error"])
def test_refusals(name):
    case = TABLE.loc[name]
    with pytest.raises(InputError, match=f"(?i){case.detail}"):
        fitted = fit(CASES / case.samples, CASES / case.annotation, draws=0)
        assert name.startswith("design_")
        compare(fitted, design="~ batch + condition" if "batch" in name else "~ condition")


def test_the_base_is_near_the_truth_with_its_genome():
    fitted = fit(CASES / "base/samples.tsv", CASES / "base/annotation.gtf", CASES / "base/genome.fa", draws=0)
    np.testing.assert_allclose(fitted.unpooled.counts.to_pandas().T.loc[TRUTH.index], TRUTH, atol=30, rtol=0.1)


def test_names_that_look_like_numbers_stay_as_written():
    fitted = fit(CASES / "sheet_numeric_names/samples.tsv", CASES / "base/annotation.gtf", draws=0)
    assert list(fitted.pooled.library.values) == ["001", "002", "010", "2.1", "2.10", "1E5"]
