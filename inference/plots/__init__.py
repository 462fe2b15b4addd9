"""Plots of results. Each function returns a matplotlib figure."""

from inference.plots.changes import censored_against_plain, expression, heatmap, ma, pca, switches, volcano
from inference.plots.discovery import new_isoforms, sparsity_path
from inference.plots.genes import exon_bias, gene
from inference.plots.libraries import bias, fates

__all__ = [
    "bias", "censored_against_plain", "exon_bias", "expression", "fates", "gene", "heatmap", "ma", "new_isoforms",
    "pca", "sparsity_path", "switches", "volcano",
]  # fmt: skip
