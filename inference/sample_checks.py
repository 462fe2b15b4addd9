"""What may be wrong with a study's libraries: one has failed or is mislabelled, or quality differs between groups."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import stdtr

if TYPE_CHECKING:
    import xarray as xr

MIN_GENES = 50  # well-measured ones, without which no library is judged by its expression
FAILED_DEPTH = 0.05  # of the median library's
VARIABLE_GENES = 200  # by which libraries are set beside the groups
SEPARATION = 3.0  # sds by which libraries must lie nearer their own group, for one that does not to stand out
# Each quality figure, in words; what is added before its logarithm is taken; and the ratio between groups that matters.
FIGURES = {
    "fragments": ("depth", 1.0, 2.0),
    "intergenic_share": ("the intergenic share, which genomic DNA raises,", 0.02, 2.0),
    "intronic_share": ("the intronic share", 0.02, 2.0),
    "multi_mapped_share": ("the multi-mapped share", 0.02, 2.0),
    "three_prime_bias": ("3' bias", 0.0, 1.5),
    "fragment_mean": ("fragment length", 0.0, 1.25),
    "read_length": ("read length", 0.0, 1.25),
}
NEAR, FAR = 200, 2000  # bases from the 3' end, between which coverage is compared
FOLLOWING = 0.02  # the p-value under which a figure follows the design


def broad_depth(counts: np.ndarray) -> np.ndarray:
    """Each library's fragments (row, library) outside its own top hundredth of rows, where rRNA may hide a failure."""
    kept = len(counts) - len(counts) // 100
    return np.array([np.partition(library, kept - 1)[:kept].sum(dtype=float) for library in counts.T])


def has_failed(depth: pd.Series) -> pd.Series:
    """Whether each library's `broad_depth` is so far below most that its preparation or sequencing must have failed."""
    return depth < FAILED_DEPTH * depth.quantile(0.5, "lower")


def failure_warnings(depth: pd.Series) -> Iterator[str]:
    for sample, fragments in depth[has_failed(depth)].items():
        yield (
            f"Sample {sample} has failed: in most genes it is {depth.median() / max(fragments, 1):,.0f} times "
            f"shallower than the median library. Consider leaving it out."
        )


def _margins(values: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much nearer each library lies to the rest of its own group than to the nearest other; and which that is.

    A group's mean is noisier the fewer it has, and that part of each squared distance is taken off.
    """
    member = np.eye(group.max() + 1)[group]
    sizes = member.sum(axis=0)
    means = values @ member / sizes
    squares = (values**2).sum(axis=0)[:, None] + (means**2).sum(axis=0) - 2 * values.T @ means
    labelled = np.arange(len(group)), group
    noise = np.median((squares[labelled] * (sizes / (sizes - 1).clip(1))[group])[sizes[group] > 1])
    rest = (sizes - member).clip(1)
    squares = squares * (sizes / rest) ** 2 - noise / rest
    to_labelled, squares[labelled] = squares[labelled], np.inf
    return np.where(sizes[group] > 1, squares.min(axis=1) - to_labelled, np.nan), squares.argmin(axis=1)


def resembled_groups(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """For each library of `values` (row, library), the group that it plainly belongs with. As a rule it is its own.

    Libraries that lie nearer another group are moved there. That is trusted only if they are few, and if all the
    libraries of those groups then lie clearly with their own: where groups hardly differ, half lie nearer the other.
    """
    if len(values) < MIN_GENES or group.max() < 1 or np.bincount(group).max() < 2:
        return group
    values = values - values.mean(axis=1, keepdims=True)
    values = values[np.argsort(-values.var(axis=1))[:VARIABLE_GENES]]
    spread = values.std(axis=1, keepdims=True) + 1e-9
    values = values * np.minimum(spread[MIN_GENES - 1] / spread, 1)  # a handful of genes, such as Y's, must not decide
    margin, nearest = _margins(values, group)
    moved = np.where(margin < 0, nearest, group)
    if (moved == group).all() or not np.bincount(moved, minlength=group.max() + 1).all():
        return group
    margin, trusted = _margins(values, moved)[0], group.copy()
    for library in np.flatnonzero(moved != group):
        pair = [group[library], moved[library]]
        of_pair = margin[np.isin(moved, pair) & np.isfinite(margin)]
        are_few = all(np.mean(moved[group == side] != side) < 0.5 for side in pair)
        is_clear = len(of_pair) > 3 and of_pair.mean() > SEPARATION * of_pair.std(ddof=1)
        if are_few and is_clear and margin[library] > of_pair.mean() / 2:
            trusted[library] = moved[library]
    return trusted


def resembled_labels(values: np.ndarray, labels: pd.Series) -> pd.Series:
    """As `resembled_groups`, by sample."""
    group, names = pd.factorize(labels.astype("str"))
    return pd.Series(names[resembled_groups(values, group)], labels.index)


def resemblance_warnings(labels: pd.Series, resembled: pd.Series) -> Iterator[str]:
    for sample in labels.index[labels != resembled]:
        yield (
            f"Sample {sample} is labelled {labels[sample]}, but resembles the group {resembled[sample]}. "
            f"Check for a swap of labels, or for a batch that the design lacks."
        )


def three_prime_bias(libraries: "xr.Dataset") -> np.ndarray:
    """How many times denser each of a fit's `libraries` is near a molecule's 3' end than far from it."""
    near, far = libraries.position_bias.sel(end="3'").sel(distance=[NEAR, FAR], method="nearest").values.T
    return near / far


def quality_figures(libraries: "xr.Dataset") -> pd.DataFrame:
    """The `FIGURES` but for depth, by sample, from a fit's group `libraries`. An exon table's has none."""
    figures = pd.DataFrame(index=libraries.library.values)
    if "position_bias" not in libraries:
        return figures
    mapped = libraries.fragments - libraries.filtered
    shares = {f"{fate}_share": (libraries[fate] / mapped).values for fate in ("intergenic", "intronic", "multi_mapped")}
    lengths = {name: libraries[name].values for name in ("fragment_mean", "read_length")}
    return figures.assign(**shares, **lengths, three_prime_bias=three_prime_bias(libraries))


def following_warnings(figures: pd.DataFrame, design: np.ndarray, column: str) -> Iterator[str]:
    """Of the `FIGURES` that change with the design's last coefficient, which is that of this `column`."""
    inverse, degrees = np.linalg.pinv(design), len(design) - design.shape[1]
    for name, values in figures.dropna(axis=1).items():
        words, added, ratio = FIGURES[str(name)]
        logs = np.log(values.to_numpy(float) + added + 1e-9)
        coefficients = inverse @ logs
        error = np.sqrt(((logs - design @ coefficients) ** 2).sum() / degrees * (inverse[-1] @ inverse[-1])) + 1e-9
        change = np.exp(abs(coefficients[-1]) * np.ptp(design[:, -1]))
        if change >= ratio and 2 * stdtr(degrees, -abs(coefficients[-1]) / error) < FOLLOWING:
            low, high = (
                f"{extreme:,.0f}" if extreme >= 100 else f"{extreme:.2g}" for extreme in (values.min(), values.max())
            )
            yield (
                f"Library quality follows the groups: {words} differs with {column}, from {low} to {high}. "
                f"Some changes may come from that, and not from {column}."
            )
