"""Plots of every kind of result. Each function returns a matplotlib figure."""

from design.plots import checks, curves
from inference.plots import (
    bias,
    censored_against_plain,
    exon_bias,
    expression,
    fates,
    gene,
    heatmap,
    ma,
    new_isoforms,
    pca,
    sparsity_path,
    switches,
    volcano,
)

__all__ = [
    "bias", "censored_against_plain", "checks", "curves", "exon_bias", "expression", "fates", "gene", "heatmap",
    "ma", "new_isoforms", "pca", "sparsity_path", "switches", "volcano",
]  # fmt: skip
