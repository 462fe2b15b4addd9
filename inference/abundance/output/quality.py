"""A fit in a few words, and what in its data deserves a warning."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from data.errors import first_few
from data.store import library_figures, stored_samples
from inference.engines.sampling import MAX_R_HAT
from inference.running.results import Result
from inference.sample_checks import (
    MIN_GENES,
    broad_depth,
    failure_warnings,
    following_warnings,
    has_failed,
    quality_figures,
    resemblance_warnings,
    resembled_labels,
    three_prime_bias,
)

FATES = ("assigned", "multi_mapped", "intronic", "incompatible", "intergenic", "filtered")
DEGRADED, MORE_DEGRADED = 5.0, 2.0  # the 3' bias itself, and against the other libraries'
MIN_ASSIGNED, OUTLIER = 0.5, 3.0
DEEP_GENES, DEEP_FRAGMENTS = 1000, 10  # the most genes by which libraries are compared, and the median that each needs
MOSTLY = 0.9  # the share of those genes that must show a library's distance
DUPLICATED = 4.0  # overdispersion
MANY_UNMATED = 0.25  # of a library's fragments


def _log_expression(counts: np.ndarray) -> np.ndarray:
    """Of the deepest genes (library, gene), each library scaled to the others."""
    counts = counts[:, np.argsort(-counts.sum(axis=0))[:DEEP_GENES]]
    logs = np.log(counts[:, np.median(counts, axis=0) >= DEEP_FRAGMENTS] + 1)
    return logs - np.median(logs - logs.mean(axis=0), axis=1, keepdims=True) if logs.size else logs


def _isolation(logs: np.ndarray) -> np.ndarray:
    """Each library's squared distance from its nearest neighbour, over the usual one, less its most unlike genes."""
    squares = (logs**2).sum(axis=1)
    nearest = (squares[:, None] + squares - 2 * logs @ logs.T + np.diag(np.full(len(logs), np.inf))).argmin(axis=1)
    distance = np.sort((logs - logs[nearest]) ** 2, axis=1)[:, : int(MOSTLY * logs.shape[1])].sum(axis=1)
    return distance / (np.median(distance) + 1e-9)


def _study_warnings(counts: pd.DataFrame, figures: pd.DataFrame, condition: pd.Series | None) -> Iterator[str]:
    """Of libraries against each other. `counts` is (sample, gene)."""
    depth = pd.Series(broad_depth(counts.to_numpy().T), counts.index)
    yield from failure_warnings(depth)
    sound = ~has_failed(depth)
    logs = _log_expression(counts[sound].to_numpy())
    if len(logs) > 3 and logs.shape[1] >= MIN_GENES and len(alone := depth[sound].index[_isolation(logs) > OUTLIER]):
        yield f"{first_few(alone)}: unlike every other sample: an outlier, unless it is alone of its kind."
    if condition is None or not 1 < condition.nunique() < len(condition):
        return
    yield from resemblance_warnings(condition[sound], resembled_labels(logs.T, condition[sound]))
    levels = condition[condition.duplicated()].unique()
    each_against_the_rest = (np.c_[np.ones(len(depth)), condition == level] for level in levels)
    figures = figures.assign(fragments=counts.sum(axis=1))
    yield from dict.fromkeys(
        warning for design in each_against_the_rest for warning in following_warnings(figures, design, "condition")
    )


def _library_warnings(libraries: pd.DataFrame) -> Iterator[tuple[pd.Series, str]]:
    if "strandedness" not in libraries:
        return
    ratio = libraries.three_prime_bias
    leaning = (libraries.sense_share - 0.5).abs()
    yield (
        (ratio > DEGRADED) | (ratio > MORE_DEGRADED * max(ratio.median(), 1)),
        "degraded, with coverage that falls steeply from the 3' end. The fit allows for it",
    )
    yield (
        libraries.strandedness != libraries.strandedness.mode()[0],
        "stranded unlike the other libraries. Each is read in its own way, but check the protocol",
    )
    yield (
        leaning.between(0.15, 0.4, "left") & (libraries.assigned > 1000),
        "only partly stranded, and so taken as unstranded",
    )
    yield (
        libraries.assigned + libraries.multi_mapped < MIN_ASSIGNED * libraries.fragments,
        "under half of the fragments lie on annotated transcripts",
    )
    yield (
        libraries.unmated > MANY_UNMATED * libraries.fragments,
        "many paired reads have no mate in the file, and count as single reads. Were their mates filtered out?",
    )
    yield (
        libraries.get("overdispersion", 0 * ratio) > DUPLICATED,
        "many fragments are PCR duplicates. The intervals allow for them",
    )
    yield (
        libraries.fragment_basis == "3' tags",
        "3' tags, which count molecules but cannot tell apart isoforms that end alike",
    )
    yield (
        libraries.fragment_basis == "default",
        "too few reads to learn fragment lengths from, so a mean of 200 is assumed. State it, if it is known",
    )


def review(fit: xr.DataTree) -> Result:
    """The tables are `genes`, the most abundant first, and `libraries`."""
    stored = fit["libraries"].dataset
    genes = fit["genes"].dataset.to_pandas().rename_axis("gene_id")
    counts = fit["unpooled"].gene_counts.values
    libraries = library_figures(stored)
    if "position_bias" in stored:
        libraries["three_prime_bias"] = three_prime_bias(stored)
    by_sample = pd.DataFrame(counts, libraries.index)
    warnings = [
        *stored.attrs["warnings"].splitlines(),
        *_study_warnings(by_sample, quality_figures(stored), stored_samples(fit).get("condition")),
        *(
            f"{first_few(libraries.index[flagged])}: {text}."
            for flagged, text in _library_warnings(libraries)
            if flagged.any()
        ),
    ]
    for flagged, text in [
        (~genes.converged & ~(genes.r_hat > MAX_R_HAT), "the fit did not converge"),
        (genes.r_hat > MAX_R_HAT, f"the chains did not mix (R-hat over {MAX_R_HAT})"),
    ]:
        if flagged.any():
            named = first_few(genes.index[flagged])
            warnings.append(f"In {flagged.sum():,} genes {text}: {named}. See diagnostics.tsv.")
    isoforms = np.bincount(fit["transcripts"].gene_index.values)
    table = genes[["gene_name"]].assign(
        mean_tpm=fit["pooled"].gene_tpm.values.mean(axis=0), mean_count=counts.mean(axis=0), isoforms=isoforms
    )
    table = table.join(genes.filter(like="_misfit"))
    answer = f"Estimated {isoforms.sum():,} transcripts of {len(genes):,} genes"
    samples = f"{len(libraries)} samples" if len(libraries) > 1 else "1 sample"
    answer += f" in {samples}, from {counts.sum(dtype=float):,.0f} fragments."
    if fit["pooled"].attrs["note"] != fit["unpooled"].attrs["note"]:
        answer += " TPM and shares are pooled over samples: for tests, use the counts."
    return Result(
        answer,
        {"genes": table.sort_values("mean_tpm", ascending=False), "libraries": libraries},
        warnings,
        {str(name): value for name, value in fit.attrs.items()},
    )
