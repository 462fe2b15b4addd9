"""Figures that need no pyplot, and the drawing that several plots share."""

from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import figure
from matplotlib.axes import Axes

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8C564B", "#555555"]  # colour-blind safe
GREY = "#BBBBBB"
INTRON_WIDTH = 120  # bases, at most, that an intron is drawn as


class Figure(figure.Figure):
    def _repr_png_(self) -> bytes:
        """So that it shows in a notebook."""
        self.savefig(
            image := BytesIO(), format="png", dpi=100, metadata={"Software": None}, pil_kwargs={"compress_level": 3}
        )
        return image.getvalue()


def canvas(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.2, 3.2), **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure and its panels (row, column), each of this `size` in inches."""
    page = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    panels = page.subplots(rows, columns, squeeze=False, **options)
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_prop_cycle(color=COLOURS)
    return page, panels


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(name: object) -> str:
    """A user's text, which matplotlib must neither take for mathematics nor hide for its underscore."""
    return str(name)[:40].replace("$", r"\$").replace("_", "\u200b_", str(name).startswith("_"))


def squeezed_axis(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots for `np.interp`, from positions to an axis on which the gaps between these exons are short."""
    edges = np.unique(np.r_[start, end])
    exonic = np.sort(start).searchsorted(edges[:-1], "right") > np.sort(end).searchsorted(edges[:-1], "right")
    return edges, np.r_[0, np.where(exonic, np.diff(edges), np.minimum(np.diff(edges), INTRON_WIDTH)).cumsum()]


def draw_isoforms(panel: Axes, isoforms: dict[str, np.ndarray], colours: list[str]) -> None:
    """Each isoform's exons (exon, 2), from the top down."""
    for row, (exons, shade) in enumerate(zip(isoforms.values(), colours, strict=True)):
        panel.plot([exons[0, 0], exons[-1, 1]], [row, row], color=shade, linewidth=0.8)
        panel.broken_barh(list(zip(exons[:, 0], exons[:, 1] - exons[:, 0], strict=True)), (row - 0.3, 0.6), color=shade)
    panel.set_yticks(range(len(isoforms)), map(plain, isoforms), fontsize=8)
    panel.set(xticks=[], ylim=(len(isoforms) - 0.4, -0.6))
    panel.spines[["left", "bottom"]].set_visible(False)
