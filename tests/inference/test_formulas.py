import numpy as np
import pandas as pd
import pytest

from data.errors import InputError
from tests.helpers import make_design

AGE = np.array([23, 45, 31, 62, 55, 38, 29, 71, 48, 50, 33, 41])
TREATED = np.repeat([0, 1], 6)
SHEET = pd.DataFrame({"condition": np.where(TREATED, "treated", "control"), "age": AGE}).astype("str")


def effect(design, values):
    return np.linalg.lstsq(design.matrix, values)[0][-1]


@pytest.mark.parametrize("name", ["Treatment", "center", "cell.type", "cell type", "class", "C", "np", "2nd-run (µl)"])
def test_any_column_name_works(name):
    batch = np.array(list("xxxxyzxyyyzz"))
    sheet, values = SHEET.assign(**{name: batch}), 2 * TREATED + 7 * (batch == "x")
    for written in (name, f"`{name}`", f"C({name})"):
        assert effect(make_design(sheet, f"~ {written} + condition"), values) == pytest.approx(2)
        np.testing.assert_allclose(make_design(sheet, f"~ condition + {written}").weights @ values, [-7, -7])


@pytest.mark.parametrize(("term", "power"), [("scale(age)", 1), ("poly(age, 2)", 2), ("bs(age, df=4)", 3)])
def test_functions_of_a_number(term, power):
    assert effect(make_design(SHEET, f"~ {term} + condition"), 2 * TREATED + AGE**power) == pytest.approx(2)
    assert effect(make_design(SHEET, f"~ condition + {term}", "1 * age"), TREATED + 0.1 * AGE) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("~ log(age - 30) + condition", "no finite value for the sample 0, 6"),
        ("~ C(age, levels=['23']) + condition", "outside"),
    ],
)
def test_no_row_is_dropped(formula, cause):
    with pytest.raises(InputError, match=cause):
        make_design(SHEET, formula)


@pytest.mark.parametrize("written", [["0", "500", "1,000"], ["0,0", "500,0", "1.000,0"], ["0", "5e2", "1 000"]])
def test_numbers_as_people_write_them(written):
    assert list(make_design(SHEET.assign(dose=written * 4), "~ dose").covariates.dose[:3]) == [0, 500, 1000]


def test_a_number_that_could_be_two_is_refused():
    with pytest.raises(InputError, match="1,234 could have a thousands separator"):
        make_design(SHEET.assign(dose=["0", "500", "1,234"] * 4), "~ dose")


def test_numbers_that_recur_like_ids_are_labels_or_refused():
    tags = ["11", "27", "14", "90", "3", "55"]
    design = make_design(SHEET.assign(tag=tags * 2, patient_age=SHEET.age), "~ tag + patient_age + condition")
    assert (
        design.reading
        == "The design takes tag as labels (6 levels), patient_age as a slope, condition as labels (2 levels)."
    )
    nested = SHEET.assign(tag=np.repeat(tags, 2))
    with pytest.raises(InputError, match=r"recur as labels do.*number\(tag\)"):
        make_design(nested, "~ tag + condition")
    assert make_design(nested, "~ number(tag) + condition").degrees == 9


def test_dates_are_labels_and_a_column_that_is_taken_out_is_not_tested():
    design = make_design(SHEET.assign(made=["05.01.2024", "07.02.2024", "01.03.2024"] * 4), "~ made + condition - age")
    assert design.reading == "The design takes made as labels (3 levels), condition as labels (2 levels)."


def test_levels_that_differ_in_case_are_one_unless_they_may_be_genotypes():
    sheet = SHEET.assign(condition=["Control", *SHEET.condition[1:]], genotype=["AA", "Aa", "aa"] * 4)
    assert make_design(sheet, "~ condition").levels == ("treated", "control")
    with pytest.raises(InputError, match="differ only in letter case"):
        make_design(sheet, "~ genotype")


CELLS = pd.DataFrame([(g, t) for g in ("wt", "ko") for t in ("none", "anti-PD1", "24h")] * 2, columns=["g", "t"])
MEANS = np.array([1.0, 3, 8, 2, 7, 21] * 2)


@pytest.mark.parametrize(
    ("formula", "contrast", "comparisons", "words"),
    [
        ("~ g * t", None, [3, 12], "the interaction of any difference between the 3 levels of t with ko over wt (g)"),
        ("~ g * t", "t", [3.5, 13], "any difference between the 3 levels of t, averaged over g"),
        ("~ g * t", "G", [6], "ko over wt (g), averaged over t"),
        ("~ g + g:t", None, [2, 5, 7, 19], "any difference between the 3 levels of t, within any g"),
        ("~ g * t", ["t", "24h", "rest"], [11.25], "24h over the mean of none and anti-PD1 (t), averaged over g"),
        ("~ g * t", "24h - (none + anti-PD1)/2", [11.25], "the sum (t 24h) - 0.5 (t none) - 0.5 (t anti-PD1), a"),
        ("~ g * t", "(ko - WT):none", [1], "the sum (g ko, t none) - (g wt, t none)"),
        ("~ g * t", "(ko - wt):(t[24h] - `anti-PD1`)", [9], "the sum (g ko, t 24h) - (g ko, t anti-PD1) - (g wt"),
        ("~ 0 + g:t", "ko:24h - wt:none", [20], "the sum"),
    ],
)
def test_a_contrast_is_any_combination_of_the_means(formula, contrast, comparisons, words):
    design = make_design(CELLS, formula, contrast)
    np.testing.assert_allclose(design.weights @ MEANS, comparisons)
    assert design.question.words.startswith(words)


def test_slopes_interact_and_curves_are_compared_with_their_start():
    values = np.where(TREATED, 0.5, 0.2) * AGE
    assert effect(make_design(SHEET, "~ condition * age"), values) == pytest.approx(0.3)
    assert effect(make_design(SHEET, "~ condition * age", "10 * age:treated"), values) == pytest.approx(5)
    curve = make_design(SHEET, "~ condition + poly(age, 2)")
    np.testing.assert_allclose(curve.weights @ AGE**2, np.sort(AGE)[1:] ** 2 - 23**2)
    assert effect(make_design(SHEET, "~ poly(age, 2)", "age[50] - age[30]"), AGE**2) == pytest.approx(1600)


@pytest.mark.parametrize(
    ("formula", "contrast", "cause"),
    [
        ("~ g + t", "g:t", "no estimate of the interaction"),
        ("~ g * t", "ko + wt", "must add up to 0"),
        ("~ g * t", "ko - het", "no level or column of numbers in `design` called het"),
        ("~ g * t", "ko * wt", "no sum like"),
        ("~ g * t", "(ko - wt) / 0", "no sum like"),
        ("~ g * t", "ko:wt - none", "both sides"),
        ("~ g * t", "__import__('os')", "no level"),
        ("~ g + (t | g)", None, "one random effect"),
        ("~ g + (1 | g)", None, "no replicates among the levels of g"),
    ],
)
def test_a_question_that_cannot_be_answered_is_named(formula, contrast, cause):
    with pytest.raises(InputError, match=cause):
        make_design(CELLS, formula, contrast)
