"""A library's bias, learned by setting each fragment against others that its isoform might have given."""

from typing import NamedTuple

import numpy as np

from data.annotation.loci import Loci
from data.assignment.placement import Placements
from inference.learning import protocol
from inference.learning.assignments import Assignments, draw_assignments, draw_ends, thin
from inference.learning.regression import ALTERNATIVES, FOLDS, Factor, multiply, refit
from models.geometry.bias import (
    GC_LEVELS,
    HEXAMERS,
    MAX_DISTANCE,
    MAX_FRAGMENT,
    PRIMING_OFFSETS,
    REVERSE_COMPLEMENT,
    Bias,
    Sequences,
    gamma_lengths,
    no_bias,
)
from models.geometry.ends import DECAY_SPAN, Ends
from models.geometry.exposure import exposure
from models.geometry.weights import weigh

FRAGMENTS = 200_000
EM_SWEEPS = (15, 10, 10)  # before each round of regression
NEAR = 400  # bases over which an end of a molecule has an effect of its own


class Scale(NamedTuple):
    """The values 0, 1, 2, ... gathered into a table's levels."""

    level: np.ndarray
    ordered: bool

    def expand(self, log_table: np.ndarray) -> np.ndarray:
        """The table at every value; between the middles of ordered levels, a straight line in its log."""
        if not self.ordered:
            return np.exp(log_table[self.level])
        values = np.arange(len(self.level))
        return np.exp(np.interp(values, np.bincount(self.level, values) / np.bincount(self.level), log_table))


def _ordered(values: np.ndarray) -> Scale:
    return Scale(np.unique(values.astype(int), return_inverse=True)[1].astype(np.uint16), ordered=True)


_codes = np.arange(HEXAMERS + 1, dtype=np.uint16)
_HEXAMER, _FIRST_THREE = Scale(_codes, False), Scale(_codes >> 6, False)
_LAST_THREE = Scale(np.where(_codes < HEXAMERS, _codes & 63, 64), False)
_PRIMING = [(0, _FIRST_THREE), (1, _FIRST_THREE), (2, _FIRST_THREE), (2, _LAST_THREE), (1, _HEXAMER)]
_NEAR, _FAR = (_ordered(4 * np.log(4 + np.arange(MAX_DISTANCE).clip(max=top))) for top in (NEAR, MAX_DISTANCE))
_LENGTH, _GC = _ordered(np.arange(MAX_FRAGMENT + 1) / 40), _ordered(np.arange(GC_LEVELS) / 3)

Term = tuple[str, tuple[int, ...], Scale]  # a field of `Bias`, which of its rows, and how that is tabulated


def _terms(anchor: int, has_genome: bool) -> list[Term]:
    """Only from its `anchor` end does distance count all along a molecule: both would say the same twice."""
    terms: list[Term] = [("position", (end,), _FAR if end == anchor else _NEAR) for end in (anchor, 1 - anchor)]
    if has_genome:
        terms += [("gc", (), _GC)]
        terms += [("priming", (end, offset), scale) for end in range(2) for offset, scale in _PRIMING]
    return [*terms, ("length", (), _LENGTH)]


def _draw_lengths(frequency: np.ndarray, longest: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A length for each element of `longest`, and no greater than it."""
    cumulative = frequency.cumsum() / frequency.sum()
    steps = 1 << 14
    quantiles = np.searchsorted(cumulative, (np.arange(steps) + 0.5) / steps).astype(np.int32)
    reach = (steps * cumulative).astype(np.float32).take(longest, mode="clip")
    drawn = quantiles.take((rng.random(longest.shape, np.float32) * reach).astype(np.int32), mode="clip")
    return np.clip(drawn, 1, longest)


def _alternatives(
    size: np.ndarray, assignments: Assignments, frequency: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The left offset and length (fragment, ALTERNATIVES) of each fragment, then of others drawn evenly."""
    left, right = (np.minimum(offset, size - 1) for offset in (assignments.left, assignments.right))
    longest = np.repeat(size[:, None], ALTERNATIVES, axis=1)
    longest[:, 0] -= np.where(assignments.left_known, left, right)
    length = _draw_lengths(frequency, longest, rng)
    paired = assignments.left_known & assignments.right_known
    length[:, 0] = np.where(paired, np.maximum(size - left - right, 1), length[:, 0])
    start = (rng.random(length.shape, np.float32) * 0.999999 * (size[:, None] - length + 1)).astype(np.int32)
    start[:, 0] = np.where(assignments.left_known, left, size - right - length[:, 0])
    return start, length


def _values(
    loci: Loci, sequences: Sequences, assignments: Assignments, start: np.ndarray, length: np.ndarray
) -> dict[tuple[str, tuple[int, ...]], np.ndarray]:
    """Where each fragment falls in each row of each field of `Bias`."""
    minus = (loci.strand[assignments.isoform] < 0)[:, None]
    rest = assignments.size[:, None].astype(np.int32) - start - length
    values = {("length", ()): length, ("position", (0,)): np.where(minus, rest, start)}
    values["position", (1,)] = np.where(minus, start, rest)
    if len(sequences.hexamer):
        first = (sequences.first_base[assignments.isoform] + assignments.origin)[:, None] + start
        last = first + length
        values["gc", ()] = (sequences.gc_count[last] - sequences.gc_count[first]) * np.int32(GC_LEVELS - 1) // length
        for index, offset in enumerate(PRIMING_OFFSETS):
            left = sequences.hexamer[first + offset]
            right = REVERSE_COMPLEMENT.take(sequences.hexamer[last - 6 - offset])
            values["priming", (0, index)] = np.where(minus, right, left)
            values["priming", (1, index)] = np.where(minus, left, right)
    return values


def _with_tables(plain: Bias, terms: list[Term], log_tables: list[np.ndarray]) -> Bias:
    fields = {field: getattr(plain, field).copy() for field, _, _ in terms}
    for (field, row, scale), log_table in zip(terms, log_tables, strict=True):
        fields[field][row] *= scale.expand(log_table)
    return plain._replace(**fields | {"length": fields["length"] / fields["length"].sum()})


def _regress(factors: list[Factor], log_tables: list[np.ndarray], odds: np.ndarray, fold: np.ndarray) -> None:
    """Refit each table in turn, in place, and scale it to average 1 over the fragments drawn evenly."""
    for factor, log_table in zip(factors, log_tables, strict=True):
        multiply(odds, factor.levels, np.exp(log_table, dtype=np.float32))
    for factor, log_table in zip(factors, log_tables, strict=True):
        better = refit(factor, log_table, odds, fold)
        multiply(odds, factor.levels, np.exp(better - log_table, dtype=np.float32))
        log_table[:] = better - np.log(np.exp(better)[factor.levels[::8, 1]].mean())


def plain_bias(loci: Loci, placed: Placements, stated_length: tuple[float, float] | None) -> tuple[Bias, str]:
    """A library's strandedness and fragment lengths alone, and where those came from: pairs, stated or default.

    `stated_length` is a mean and sd, used unless the library has pairs.
    """
    frequency = protocol.paired_lengths(loci, placed)
    basis = "pairs" if frequency is not None else "stated" if stated_length else "default"
    if frequency is None:
        frequency = gamma_lengths(*stated_length or protocol.DEFAULT_LENGTH)
    return no_bias(frequency, protocol.sense_share(loci, placed)), basis


def learn_bias(
    loci: Loci, sequences: Sequences, ends: Ends, placed: Placements, plain: Bias, basis: str
) -> tuple[Bias, str]:
    """The whole bias, from the `plain_bias`. Default fragment lengths are inferred, where the reads allow."""
    rng, bias, sense = np.random.default_rng(0), plain, plain.sense
    placed = thin(placed, FRAGMENTS, rng)
    abundance = np.where(loci.transcript >= 0, 1, 0.01).astype(np.float32)
    terms: list[Term] = []
    for sweeps in EM_SWEEPS:
        exposed = exposure(loci, sequences, ends, bias)
        weights = weigh(loci, placed, exposed, ends, bias)
        assignments = draw_assignments(loci, placed, weights, exposed.lengths, abundance, sweeps, rng)
        if not len(assignments.isoform):
            break
        assignments = draw_ends(loci, ends, bias, assignments, rng)
        if basis in ("default", "inferred") and (inferred := protocol.single_lengths(assignments)) is not None:
            plain, basis = no_bias(inferred, sense), "inferred"
        size = assignments.size.astype(np.int32)
        start, length = _alternatives(size, assignments, plain.length, rng)
        values = _values(loci, sequences, assignments, start, length)
        if not terms:
            seen, drawn = (values["position", (1,)][:, :2] / size[:, None]).mean(axis=0)
            terms = _terms(anchor=int(seen <= drawn), has_genome=len(sequences.hexamer) > 0)
            log_tables = [np.zeros(scale.level.max() + 1) for _, _, scale in terms]
        factors = [
            Factor(scale.level.take(values[field, row], mode="clip"), len(log_table), scale.ordered)
            for (field, row, scale), log_table in zip(terms, log_tables, strict=True)
        ]
        odds = (size[:, None] - length + 1).astype(np.float32)  # undoes the probability of drawing each start
        odds *= np.exp(-ends.decay[assignments.isoform, None] * values["position", (1,)].clip(max=DECAY_SPAN))
        _regress(factors, log_tables, odds, np.unique(assignments.locus, return_inverse=True)[1] % FOLDS)
        leftwards = assignments.left_known.astype(float) - assignments.right_known
        five_prime_share = 0.5 + (leftwards * loci.strand[assignments.isoform]).mean() / 2
        bias = _with_tables(plain._replace(five_prime_share=five_prime_share), terms, log_tables)
    return bias, basis
