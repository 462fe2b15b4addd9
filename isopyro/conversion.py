"""Results as AnnData, for scanpy, decoupler and the rest of that family."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from data import store
from data.errors import InputError, require_choice
from inference.running.results import Result

if TYPE_CHECKING:
    from anndata import AnnData

LAYERS = {
    "transcripts": {"tpm": "pooled/tpm", "share": "pooled/share", "length": "unpooled/length"},
    "genes": {"tpm": "pooled/gene_tpm"},
}


def _storable(table: pd.DataFrame) -> pd.DataFrame:
    """AnnData's files take no slash in a name, and text with gaps only as categories."""
    texts = table.select_dtypes(["str", "object"]).columns
    stored = table.assign(**{name: pd.Categorical(table[name].astype(object)) for name in texts})
    stored = stored.assign(
        **{name: stored[name].cat.set_categories(stored[name].cat.categories.astype(object)) for name in texts}
    )
    return stored.set_axis(table.index.astype(object)).rename(columns=_key)


def _key(name: str) -> str:
    return name.replace("/", "\u2215")


def _of_fit(fit: Any, table: str) -> dict[str, Any]:
    names = store.transcript_names(fit).set_index("transcript_id")
    if table == "genes":
        names = fit["genes"].dataset.to_dataframe().rename_axis("gene_id")
    samples, libraries = store.stored_samples(fit), store.library_figures(fit["libraries"].dataset)
    return {
        "X": fit["unpooled/gene_counts" if table == "genes" else "unpooled/counts"].values,
        "obs": _storable(samples.join(libraries, rsuffix="_of_library")),
        "var": _storable(names),
        "layers": {name: fit[path].values for name, path in LAYERS[table].items()},
    }


def _of_comparison(result: Result, table: str) -> dict[str, Any]:
    if f"stabilised_{table}" not in result.tables:
        raise InputError(f"this result has no stabilised {table}: convert a fit, or a new comparison")
    values, rows = result.tables[f"stabilised_{table}"], result.tables[table]
    by_contrast = rows.groupby("contrast", sort=False) if "contrast" in rows else [("", rows)]
    tests = {str(name): _storable(each.reindex(values.index)) for name, each in by_contrast}
    return {
        "X": values.to_numpy("float32").T,
        "obs": _storable(result.sample_checks),
        "obsm": {"X_pca": result.sample_checks[["pc1", "pc2"]].to_numpy()},
        "var": next(iter(tests.values())),
        "varm": {_key(name): each for name, each in tests.items() if name},
        "uns": {"answer": result.answer},
    }


def to_anndata(result: Any, table: str = "genes") -> "AnnData":
    """Convert a fit or a comparison, with a row for each sample.

    Args:
        result: A fit or a comparison.
        table: `"genes"` or `"transcripts"`.

    Returns:
        For a fit, `X` has the counts, `layers` the TPM, and `obs` the sheet. For a comparison, `X` has the stabilised
        expression of the rows tested, and `var` their tests. With several contrasts, `varm` has each one's.

    Example:
        >>> isopyro.to_anndata(changes, "transcripts").var
    """
    from anndata import AnnData

    require_choice("table", table, LAYERS)
    return AnnData(**(_of_comparison if isinstance(result, Result) else _of_fit)(result, table))
