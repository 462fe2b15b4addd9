"""The ends of a study's molecules, in any batch of its transcripts."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from data.annotation.genome import ExonBases
from data.annotation.loci import Loci
from data.annotation.terminal_exons import TerminalExons, evened, terminal_exons, widened
from data.annotation.transcripts import Annotation
from data.assignment.placement import place
from inference.abundance.studies.counts import INTERVAL
from inference.abundance.studies.library import Library, isoform_sequences
from inference.learning.ends.coverage import Whole, fit_coverage, whole_coverage
from inference.learning.ends.curves import EndPriors, Fitted, fit_curves
from inference.learning.ends.departures import MIN_FRAGMENTS, Use, library_use
from inference.learning.ends.layout import Layout, lay_out
from inference.learning.ends.molecules import Molecules, grown_loci, isoform_ends, make_molecules
from inference.learning.ends.samples import Sample, make_sample, pool
from inference.learning.ends.sites import Sites, choose_sites
from inference.learning.hyperparameters import evenly
from models.geometry.bias import MAX_DISTANCE, Bias
from models.geometry.ends import Ends, whole_molecules
from models.geometry.exposure import exposure
from models.geometry.weights import weigh

POOLED_LIBRARIES = 24  # at most, from which the shared ends are learned
# The fragments that are taken of a locus, and the fewest from one library. Beyond them, bias limits what can be seen.
LOCUS_FRAGMENTS, LIBRARY_FRAGMENTS = 3000, 500


class EndFinder(NamedTuple):
    annotation: Annotation
    exons: TerminalExons
    widest: Annotation
    priors: EndPriors | None  # until they are learned


class FoundEnds(NamedTuple):
    finder: EndFinder
    layout: Layout
    fitted: Fitted
    sites: Sites
    molecules: Molecules
    counts: np.ndarray  # (library, terminal exon, end) of the sampled fragments, in the stretch before each
    use: Use

    def loci(self, rows: np.ndarray, stranded: bool) -> Loci:
        return grown_loci(self.finder.annotation, self.finder.exons, rows, self.molecules, self.sites.use, stranded)

    def ends(self, loci: Loci, library: int) -> Ends:
        return isoform_ends(loci, self.molecules, self.use.mean[library])


def end_finder(annotation: Annotation) -> EndFinder:
    annotation, exons = evened(annotation, terminal_exons(annotation))
    return EndFinder(annotation, exons, widened(annotation, exons), None)


def _typical(biases: list[Bias]) -> Bias:
    """Their mean, with none by position: that is for the ends and each gene's decay to explain."""
    means = (np.mean(values, axis=0) for values in zip(*biases, strict=True))
    return Bias(*means)._replace(position=np.ones_like(biases[0].position))


def _counts(whole: Whole, fitted: Fitted, sites: Sites, sample: Sample) -> np.ndarray:
    """The library's fragments (terminal exon, end) in the stretch before each end."""
    coverage = fit_coverage(whole, sample, *fitted.coverage[:3])
    return np.bincount(sites.stretch, whole.layout.by_step(coverage.counts), sites.use.size).reshape(sites.use.shape)


def _reach(layout: Layout, sites: Sites, biases: list[Bias]) -> np.ndarray:
    """Each library's position bias (library, terminal exon, end) amid the stretch before each end, over their mean."""
    middle = sites.size - np.diff(sites.size, prepend=0) // 2
    distance = (sites.size[:, -1:] - middle).clip(max=MAX_DISTANCE - 1)
    reach = np.array([bias.position[layout.exon_end[:, None], distance] for bias in biases])
    return reach / reach.mean(axis=0)


def find_ends(finder: EndFinder, genome: ExonBases | None, libraries: list[Library], rows: np.ndarray) -> FoundEnds:
    """Of the transcripts at `rows`. Only libraries of fragmented molecules tell of them, and there must be one."""
    layout = lay_out(finder.widest, finder.exons, rows, stranded=all(library.strand for library in libraries))
    biases = {at: library.bias for at, library in enumerate(libraries) if isinstance(library.bias, Bias)}
    loci, typical, whole_ends = layout.loci, _typical(list(biases.values())), whole_molecules(layout.loci)
    exposed = exposure(loci, isoform_sequences(genome, loci), whole_ends, typical)
    whole = whole_coverage(layout, exposed.by_piece, typical)

    def take_sample(at: int) -> Sample:
        library, bias = libraries[at], biases[at]._replace(position=typical.position)
        placed = place(library.load(loci), loci, library.strand, max(LOCUS_FRAGMENTS // len(biases), LIBRARY_FRAGMENTS))
        weights = weigh(loci, placed, exposed, whole_ends, bias)
        return make_sample(layout, placed, weights, bias.length, library.overdispersion)

    pooled = {at: take_sample(at) for at in np.array(list(biases))[evenly(len(biases), POOLED_LIBRARIES)]}
    fitted = fit_curves(whole, pool(list(pooled.values())), finder.priors)
    sites = choose_sites(layout, fitted)
    counts, reach = np.zeros((len(libraries), *sites.use.shape)), np.ones((len(libraries), *sites.use.shape))
    reach[list(biases)] = _reach(layout, sites, list(biases.values()))
    for at in biases:
        counts[at] = _counts(whole, fitted, sites, pooled[at] if at in pooled else take_sample(at))
    molecules = make_molecules(finder.exons, layout, fitted, sites)
    return FoundEnds(finder, layout, fitted, sites, molecules, counts, library_use(sites, counts, reach))


def end_table(found: FoundEnds) -> tuple[pd.DataFrame, np.ndarray]:
    """The ends of the terminal exons that have enough fragments; and their use (library, end, 3), with its interval."""
    finder, is_seen = found.finder, found.counts.sum(axis=(0, 2)) >= MIN_FRAGMENTS
    exon, end = np.nonzero(is_seen[:, None] & (found.sites.use > 0))
    row, number = np.zeros(len(is_seen), np.int64), found.layout.exons[exon]
    row[found.molecules.exon] = found.molecules.rows[:, None]
    transcripts = finder.annotation.transcripts.iloc[row[exon]]
    columns = {
        "end_gene": transcripts.gene_id.array,
        "strand": transcripts.strand.to_numpy(),
        "three_prime": finder.exons.end[number] > 0,
        "splice_site": finder.exons.site[number],
        "position": finder.exons.position(number, found.sites.size[exon, end]),
        "annotated": found.sites.is_annotated[exon, end],
    }
    use = Use(*(values[:, exon, end] for values in found.use))
    bounds = [use.quantile((1 + sign * INTERVAL) / 2) for sign in (-1, 1)]
    estimates = use.mean, np.minimum(bounds[0], use.mean), np.maximum(bounds[1], use.mean)
    return pd.DataFrame(columns), np.stack(estimates, axis=-1, dtype=np.float32)
