"""What each analysis shows in its report."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from inference.changes.effects import LEVEL
from inference.report.page import Contents
from inference.running.results import Result

GENES, CONTRASTS = 2, 6  # that are drawn
MISFIT = 0.1  # of a gene's reads, from which it is listed as fitting badly


def of_fit(result: Result, fit: Any) -> Contents:
    from inference import plots

    def figures() -> Iterator[tuple[str, Any]]:
        yield "Where each library's fragments went.", plots.fates(fit)
        if len(result.libraries) > 2:
            yield "The samples, by the genes that vary most. Replicates should lie together.", plots.pca(fit)
        if "fragment_sd" in result.libraries and result.libraries.fragment_sd.notna().all():
            yield "Each library's bias. Below, even coverage would lie flat at 1.", plots.bias(fit)
        for gene in result.genes.index[result.genes.isoforms > 1][:GENES]:
            yield (
                "An abundant gene with several isoforms. Lines are each sample's 90% intervals.",
                plots.gene(fit, gene),
            )

    misfit = result.genes.filter(like="_misfit").max(axis=1)
    worst = result.genes.loc[misfit[misfit > MISFIT].sort_values(ascending=False).index]
    tables = {"The most abundant genes": result.genes, "The genes that fit worst": worst, "Libraries": result.libraries}
    return Contents("Isoform abundances", figures(), {title: table for title, table in tables.items() if len(table)})


def _of_contrast(result: Result, fit: Any, name: str) -> Iterator[tuple[str, Any]]:
    from inference import plots

    yield "Each row's change against its depth.", plots.ma(result, contrast=name)
    yield "Each row's evidence against its change.", plots.volcano(result, contrast=name)
    yield "The best rows, with 90% intervals.", plots.expression(result, contrast=name)
    yield "The best rows in each sample.", plots.heatmap(result, top=20, contrast=name)
    if "usage" in result.tables and result.facts["contrasts"][name]["levels"]:
        usage = _rows_of(result.usage, name)
        if len(called := usage[usage.qvalue < LEVEL]):
            yield "The best changes of isoform usage.", plots.switches(result, min(len(called), 12), name)
        for gene in called.gene_id.unique()[: 0 if fit is None else GENES]:
            yield "A gene whose isoform usage changes.", plots.gene(fit, gene, result.sample_checks.group)


def _rows_of(table: pd.DataFrame, contrast: str) -> pd.DataFrame:
    return table[table.contrast == contrast].drop(columns="contrast") if "contrast" in table else table


def of_comparison(result: Result, fit: Any) -> Contents:
    from inference import plots

    contrasts = result.facts["contrasts"]
    lead = {name: f"{name}: " * (len(contrasts) > 1) for name in contrasts}

    def figures() -> Iterator[tuple[str, Any]]:
        yield "The samples, by the genes that vary most. Replicates should lie together.", plots.pca(result)
        for name in list(contrasts)[:CONTRASTS]:
            yield from ((lead[name] + caption, figure) for caption, figure in _of_contrast(result, fit, name))

    captions = {"transcripts": "Transcripts", "genes": "Genes", "usage": "Isoform usage"}
    tables = {
        lead[name] + caption: _rows_of(result.tables[table], name)
        for name in contrasts
        for table, caption in captions.items()
        if table in result.tables
    }
    return Contents("What changed", figures(), tables | {"Samples": result.sample_checks})


def of_discovery(result: Result) -> Contents:
    from inference import plots

    new = result.isoforms[result.isoforms.status == "new"].drop(columns="status")
    figures = [
        ("New isoforms, in colour, above known ones.", plots.new_isoforms(result, gene))
        for gene in new.gene_id.unique()[: 2 * GENES]
    ]
    if len(result.tables.get("sparsity_paths", ())):
        figures.append(("The BLasso path of the first chosen gene.", plots.sparsity_path(result)))
    return Contents("New isoforms", figures, {"New isoforms, the surest first": new})
