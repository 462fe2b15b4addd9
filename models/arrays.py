"""What each model is given: the arrays of one locus, gene or row. Zeros pad every axis, unless it is stated."""

from typing import Any, NamedTuple, TypeAlias

# A model's data are JAX's arrays while it is traced, and NumPy's before and after. No stub covers both.
Array: TypeAlias = Any


class Locus(NamedTuple):
    """Overlapping genes in every library. Libraries of one bias group share a bias: there is one group, or one each."""

    class_counts: Array  # y (library, class) fragments that fit the same isoforms about equally well
    weights: Array  # W (library, class, isoform) how readily each isoform gives them
    window_counts: Array  # Y (bias group, window) fragments in the exon pieces that the same transcripts contain
    exposure: Array  # E (library, window, isoform) effective length, in bases
    window_bases: Array  # (window,) at least 100, in the padding too
    spliced: Array  # (gene, isoform) 1 for each gene's transcripts
    unspliced: Array  # (gene, isoform) 1 for each gene's unspliced RNA
    sequenced: Array  # (library,) 1 for the study's libraries, and 0 for the padding
    window_variance: Array = 0.0  # (window,) of its log exposure, since molecules' ends are uncertain
    isoform_variance: Array = 0.0  # (isoform,) of its log bias, from uncertain ends and from junctions that fit badly
    dna: Array = 0.0  # (library, isoform) genomic DNA, as a known abundance of the isoforms that have no intron
    window: Array | None = None  # (class,) the window of each class, if they nest; only simulation needs it

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of libraries and of isoforms, padding included."""
        return self.weights.shape[-3], self.weights.shape[-1]

    @property
    def is_real(self) -> Array:
        """1 for each cell (library, isoform) that is not padding."""
        return self.sequenced[..., None] * (self.spliced + self.unspliced).sum(axis=-2, keepdims=True)

    def by_bias_group(self, values: Array) -> Array:
        """An array (library, ...) summed over the libraries of each bias group."""
        return values.reshape(len(self.window_counts), -1, *values.shape[1:]).sum(axis=1)


class Candidates(NamedTuple):
    """The isoforms proposed for a locus. An event is a bin or a junction of its splice graph."""

    counts: Array  # (library, event)
    exposure: Array  # (event, isoform) the counts that one fragment of the isoform gives
    noise: Array  # (library, event) the counts that no isoform need explain; tiny in the padding
    bias_shape: Array  # (event,) 1 in the padding
    is_new: Array  # (isoform,) 1 for those that the annotation lacks
    sequenced: Array  # (library,) 1 for the study's libraries


class Contrast(NamedTuple):
    """What a row's counts say of an effect and of its variance, once all other terms are integrated out."""

    estimate: Array  # of the effect, in natural logs
    information: Array  # its precision, if a library's variance were 1
    error: Array  # the variance of measurement, as the estimate has it
    residuals: Array  # (library,)
    degrees: Array  # (library,) of freedom that each has
    residual_error: Array  # the variance of measurement, as the residuals have it
    level: Array = 0.0  # the row's rank by depth, from 0 to 1
    others: Array = 0.0  # in a test of several comparisons, the length of the other estimates
    other_degrees: Array = 0.0  # and their number

    def squares(self) -> tuple[Array, Array]:
        """The residuals' sum of squares, and its degrees of freedom."""
        return (self.residuals**2).sum(axis=-1), self.degrees.sum(axis=-1)


class Groups(NamedTuple):
    """A row of log expression in two groups or more, for LNNMV and GaGa."""

    values: Array  # x (library,); 1 in the padding
    member: Array  # (library, group) 1 for each library's group
    contrast: Array  # (group,) the effect is this combination of the groups' means
    variance: Array | None = None  # casper's estimate, which `compare` plugs in for LNNMV's site of that name


class Observations(NamedTuple):
    """A row of log expression with its whole design, for MMDiff."""

    values: Array  # x (library,)
    error: Array  # (library,) the variance of measurement
    design: Array  # (library, column): 1, then the centred covariates m, then t, which is 1/2 or -1/2
    sequenced: Array  # (library,) 1 for the study's libraries


class Gene(NamedTuple):
    """One gene's exon counts, for censored regression. An exon of no isoform is padding."""

    counts: Array  # y (subject, exon)
    lengths: Array  # l (subject or 1, exon, isoform) in bases
    offset: Array  # (subject, exon or 1) log depth, with which log abundances are near 0
    covariates: Array  # x (subject or 1, exon, covariate), each with an sd of about 1
    group: Array  # (subject,) 0 or 1
    free: Array  # (isoform, effect) how the free effects make each isoform's
    lower: Array  # (subject, 1) counts below this are censored
    upper: Array  # (subject, 1) and so are those above this
    sequenced: Array  # (subject,) 1 for the study's subjects

    @property
    def is_real(self) -> Array:
        """True for each count (subject, exon) that is not padding."""
        return self.lengths.any(axis=-1) & (self.sequenced[..., None] > 0)
