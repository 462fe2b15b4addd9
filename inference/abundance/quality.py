"""A fit in a few words, and what in its data deserves a warning."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from data.errors import first_few
from data.store import library_figures
from inference.running.results import Result

FATES = ("assigned", "multi_mapped", "intronic", "incompatible", "intergenic", "filtered")
NEAR, FAR = 200, 2000  # bases from the 3' end, between which coverage is compared
DEGRADED, MORE_DEGRADED = 5.0, 2.0  # that ratio itself, and against the other libraries'
LEAST_ASSIGNED, OUTLIER, MOST_R_HAT = 0.5, 3.0, 1.05


def _isolation(counts: np.ndarray) -> np.ndarray:
    """Each library's squared distance from its nearest neighbour, over the usual one."""
    logs = np.log(counts[:, np.argsort(-counts.sum(axis=0))[:1000]] + 1)
    logs -= logs.mean(axis=1, keepdims=True)
    squares = (logs**2).sum(axis=1)
    nearest = (squares[:, None] + squares - 2 * logs @ logs.T + np.diag(np.full(len(logs), np.inf))).min(axis=1)
    return nearest / (np.median(nearest) + 1e-9)


def _library_warnings(libraries: pd.DataFrame, counts: np.ndarray) -> Iterator[tuple[pd.Series | np.ndarray, str]]:
    if len(libraries) > 3:
        yield _isolation(counts) > OUTLIER, "unlike every other sample: an outlier, unless it is alone of its kind"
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
        libraries.assigned + libraries.multi_mapped < LEAST_ASSIGNED * libraries.fragments,
        "under half of the fragments lie on annotated transcripts",
    )
    yield (
        libraries.fragment_basis == "default",
        "too few reads to learn fragment lengths from, so a mean of 200 is assumed. --fragment-length sets it",
    )


def review(fit: xr.DataTree) -> Result:
    """The tables are `genes`, the most abundant first, and `libraries`."""
    stored = fit["libraries"].dataset
    genes = fit["genes"].dataset.to_pandas().rename_axis("gene_id")
    counts = fit["unpooled"].gene_counts.values
    libraries = library_figures(stored)
    if "position_bias" in stored:
        near, far = stored.position_bias.sel(end="3'").sel(distance=[NEAR, FAR], method="nearest").values.T
        libraries["three_prime_bias"] = near / far
    warnings = [
        f"{first_few(libraries.index[flagged])}: {text}."
        for flagged, text in _library_warnings(libraries, counts)
        if flagged.any()
    ]
    for flagged, text in [
        (~genes.converged, "the fit did not converge"),
        (genes.r_hat > MOST_R_HAT, f"the chains did not mix (R-hat over {MOST_R_HAT})"),
    ]:
        if flagged.any():
            named = first_few(genes.index[flagged])
            warnings.append(f"In {flagged.sum():,} genes {text}: {named}. See diagnostics.tsv.")
    isoforms = np.bincount(fit["transcripts"].gene_index.values)
    table = genes[["gene_name"]].assign(
        mean_tpm=fit["pooled"].gene_tpm.values.mean(axis=0), mean_count=counts.mean(axis=0), isoforms=isoforms
    )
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
