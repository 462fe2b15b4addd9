from itertools import product

import numpy as np
import pytest
from scipy import stats

from data.annotation.loci import make_loci
from data.annotation.terminal_exons import terminal_exons, widened
from data.annotation.transcripts import read_annotation
from models.geometry import survival
from models.geometry.bias import MAX_DISTANCE, NO_SEQUENCES, gamma_lengths, no_bias
from models.geometry.ends import Ends, end_rate, end_rates, whole_molecules
from models.geometry.exposure import exposure
from tests.helpers import write_gtf


@pytest.mark.parametrize("counts", [[30, 22, 9, 1.0], [0, 2, 2, 1.0]])
def test_the_chain_sums_over_every_curve(counts):
    full, background, shape = np.array([[25, 25, 30, 20.0], [0, 2, 3, 1], [3, 3, 6, 6]])
    hazard, final = np.float32([[0.1, 0.5, 0.2, 0.3], [0.4, 0.2, 0.7, 0.5]])
    levels, last, ratio = survival.LEVELS.astype(float), survival.STATES - 1, survival.LEVEL_RATIO
    fall = np.arange(last + 1) - np.arange(last + 1)[:, None]
    partial = np.where(fall > 0, (1 - ratio) * ratio ** (fall - 1), 0)
    partial[:, last] += 1 - partial.sum(axis=1)
    moving = [
        (1 - h) * (fall == 0) + h * (f * (levels == 0) + (1 - f) * partial) for h, f in zip(hazard, final, strict=True)
    ]

    def likelihood(scaled):
        mean = background + np.maximum(scaled, survival.STRAY) * full
        return stats.nbinom(shape, shape / (shape + mean)).pmf(counts).prod(axis=-1)

    paths = np.array(list(product(range(last + 1), repeat=4)))
    mass = np.prod([moving[at][paths[:, at], paths[:, at + 1]] for at in range(3)], axis=0)
    joint = survival.scale_prior()[paths[:, 0]] * mass * likelihood(levels[paths])
    is_absent = paths[:, 0] == last
    posterior = (joint * ~is_absent + joint[is_absent].sum() * mass * (levels[paths[:, 0]] == 1)) / joint.sum()
    curve = levels[paths] / (levels[paths[:, :1]] + is_absent[:, None])

    pieces, chains = survival.Pieces(counts, full, background, shape), survival.Chains(np.array([0, 4]), hazard, final)
    curves, log_evidence = survival.smooth(pieces, chains, survival.prior_curves(chains))
    np.testing.assert_allclose(curves.survival, posterior @ curve, atol=1e-5)
    np.testing.assert_allclose(curves.squares, posterior @ curve**2, atol=1e-5)
    np.testing.assert_allclose(curves.stepped[:3], posterior @ (paths[:, 1:] != paths[:, :-1]), atol=1e-5)
    np.testing.assert_allclose(
        log_evidence - survival.curve_evidence(pieces, chains.first, curves.survival),
        np.log(joint.sum() / (survival.scale_prior() @ likelihood(levels[:, None] * curves.survival))),
        atol=1e-4,
    )


@pytest.mark.parametrize("strand", "+-")
def test_an_isoform_with_several_ends_is_the_mixture_of_its_molecules(strand, tmp_path):
    bias = no_bias(gamma_lengths(200, 30))
    bias.position[1] = np.exp(-np.arange(MAX_DISTANCE) / 700)

    def length(left, right, ends=None):
        annotation = read_annotation(write_gtf(tmp_path / "a.gtf", {"A.1": (strand, [(100 + left, 1600 - right)])}))
        loci = make_loci(annotation, np.arange(1), stranded=True)
        return exposure(loci, NO_SEQUENCES, ends or whole_molecules(loci), bias).lengths[0]

    inset, use = np.int32([[[90, 0], [700, 0]]]), np.float32([[[0.8, 0.2], [0.7, 0.3]]])
    expected = sum(use[0, 0, a] * use[0, 1, b] * length(inset[0, 0, a], inset[0, 1, b]) for a, b in np.ndindex(2, 2))
    assert length(0, 0, Ends(inset, use, np.zeros(1, np.float32))) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("end", [0, 1])
def test_weights_and_exposures_see_the_same_ends(end):
    ends = Ends(np.int32([[[400, 0, 900]] * 2]), np.float32([[[0.6, 0.3, 0.1]] * 2]), np.float32([3e-4]))
    position, rates = np.random.default_rng(0).gamma(5, size=(2, MAX_DISTANCE)), np.empty(MAX_DISTANCE + 2000)
    end_rates(ends, position, 0, 1, end, rates)
    distances = np.arange(0, len(rates), 97)
    np.testing.assert_allclose(
        rates[distances], [end_rate(*ends[:2], position, 0, 1, end, ends.decay[0], at) for at in distances], 1e-5
    )


def test_terminal_exons_are_shared_by_splice_site_and_stop_short_of_their_neighbours(tmp_path):
    transcripts = {
        "A.1": ("+", [(100, 300), (1000, 1200), (2000, 2500)]),
        "A.2": ("+", [(200, 300), (2000, 2800)]),
        "A.3": ("+", [(250, 300), (2000, 2100)]),
        "B.1": ("-", [(3200, 3500), (9000, 9100)]),
        "C.1": ("+", [(20_000, 21_000)]),
    }
    annotation = read_annotation(write_gtf(tmp_path / "a.gtf", transcripts))
    exons = terminal_exons(annotation)
    widest = widened(annotation, exons).transcripts
    assert widest.start.tolist() == [0, 0, 0, 3000, 20_000] and widest.end.tolist() == [3000] * 3 + [9400, 21_000]
    assert exons.twins[0] != exons.twins[1] == exons.twins[2]
    assert exons.end[exons.exon[3]].tolist() == [1, 0] and (exons.exon[4] == -1).all()
