"""A discovery."""

import numpy as np

from data.errors import InputError
from inference.plots.canvas import Figure, canvas, colour, draw_isoforms, plain, squeezed_axis
from inference.running.results import Result

MAX_ISOFORMS = 10


def new_isoforms(result: Result, gene: str) -> Figure:
    """A gene's new isoforms, in colour, above its most abundant known ones.

    Args:
        result: A discovery.
        gene: A gene's name or id, or the id of one of its transcripts.

    Example:
        >>> isopyro.plots.new_isoforms(found, "EX11")
    """
    chosen = result.select(gene)
    if chosen.exons.empty:
        raise InputError(f"{gene} has no new isoform")
    rows = chosen.isoforms[~chosen.isoforms.index.duplicated()][:MAX_ISOFORMS]
    exons = chosen.exons[["start", "end"]]
    knots = squeezed_axis(*exons.to_numpy().T)
    page, ((panel,),) = canvas(size=(8, 0.7 + 0.28 * len(rows)))
    drawn = {f"{name}  {tpm:.3g} TPM": np.interp(exons.loc[[name]], *knots) for name, tpm in rows.tpm.items()}
    draw_isoforms(panel, drawn, [colour(1) if status == "new" else "#444444" for status in rows.status])
    panel.set_title(f"{plain(rows.gene_name.iloc[0])}, {rows.strand.iloc[0]} strand", fontsize=10, loc="left")
    return page


def sparsity_path(result: Result, gene: str | None = None) -> Figure:
    """Candidates' fragments as BLasso's penalty falls, and the loss at each number of new isoforms.

    Args:
        result: A discovery with `method="blasso"` and `genes`.
        gene: One of those genes. By default it is the first.

    Example:
        >>> isopyro.plots.sparsity_path(found)
    """
    if "sparsity_paths" not in result.tables or result.sparsity_paths.empty:
        raise InputError("no path was kept: run discover with `method='blasso'` and `genes`")
    paths = result.sparsity_paths
    paths = paths[paths.gene_id == (paths if gene is None else result.select(gene).isoforms).gene_id.iloc[0]]
    page, ((left, right),) = canvas(1, 2)
    fragments = paths.pivot_table("fragments", "isoforms", "candidate", fill_value=0)
    sizes = paths.groupby("isoforms").first()
    left.plot(fragments, ".-")
    left.set_xticks(
        sizes.index, [f"{size}\n{penalty:.2g}" for size, penalty in sizes.penalty.clip(0).items()], fontsize=8
    )
    left.set(
        xlabel="New isoforms, and the penalty", ylabel="Fragments of each candidate", title=plain(paths.gene_id.iloc[0])
    )
    right.plot(sizes.loss - sizes.loss.min(), "o-")
    right.set(xlabel="New isoforms", ylabel="Loss above the least", yscale="symlog", xticks=sizes.index)
    return page
