"""Every variable of `fit.nc`: its group, its dimensions and its meaning. Writers take their dimensions from here."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import xarray as xr


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    meaning: str


class Group(NamedTuple):
    meaning: str
    variables: dict[str, Variable]


def _along(dimensions: str, **meanings: str) -> dict[str, Variable]:
    return {name: Variable(tuple(dimensions.split()), meaning) for name, meaning in meanings.items()}


_SHARE = "Of the gene's molecules"
_WINDOWS = "Fragments in each exon window"
_POSITIONS = {"start": "The first base's position", "end": "The position after the last base"}

GROUPS = {
    "pooled": Group(
        "The best estimates, for which libraries share information. Do not test for differences on these.",
        _along(
            "library transcript",
            tpm="Transcripts per million",
            share=f"{_SHARE}; NaN if a gene with several isoforms has no fragments",
            lower="The 5% quantile of the share",
            upper="The 95% quantile of the share",
        )
        | _along("library gene", gene_tpm="The gene's transcripts per million"),
    ),
    "unpooled": Group(
        "Each library by itself, given the bias that they share. Tests may use these.",
        _along(
            "library transcript",
            counts="Fragments, at the mode",
            length="Effective length in bases, bias included",
            variance="Of log abundance",
            covariance="Of log abundance with the gene's abundance",
            log_tpm_mean="The posterior mean of natural log TPM",
            log_tpm_sd="Its sd",
        )
        | _along(
            "library gene",
            gene_counts="The gene's fragments",
            gene_log_tpm_mean="The posterior mean of the gene's natural log TPM",
            gene_log_tpm_sd="Its sd",
        ),
    ),
    "posterior": Group(
        "From 10 to 100 pooled draws of every gene, fewer as the study grows. With `genes`, it is their whole chains, "
        "and has any further site of the model's that is one value for a locus or for an isoform.",
        _along("chain draw library transcript", share=_SHARE)
        | _along("chain draw library gene", gene_tpm="The gene's transcripts per million")
        | _along("chain draw transcript", isoform_bias="With `genes`: each isoform's log bias, in units of its sd"),
    ),
    "prior": Group("With `genes`: draws from the prior.", _along("chain draw library transcript", share=_SHARE)),
    "sample_stats": Group(
        "With `genes`: the chains of their loci, taken as those of one model. Only NUTS gives more than `diverging`.",
        _along(
            "chain draw",
            diverging="Whether any locus's transition diverged",
            energy="Potential and kinetic, summed over loci",
            lp="The log density, summed over loci",
            acceptance_rate="The mean over loci",
            n_steps="The most leapfrog steps of any locus",
        ),
    ),
    "observed_data": Group(
        "With `genes`. The coordinate `window_gene` names each window's gene.", _along("window", window_counts=_WINDOWS)
    ),
    "log_likelihood": Group("With `genes`.", _along("chain draw window", window_counts="Of each window's fragments")),
    "posterior_predictive": Group("With `genes`.", _along("chain draw window", window_counts=_WINDOWS)),
    "transcripts": Group(
        "An id that the annotation uses in several places is one transcript.",
        _along(
            "transcript",
            gene_index="Its gene's place in `genes`",
            length="In bases",
            group_index="Of the isoforms that the reads cannot tell apart; -1 if it is in no such group",
            support="The precision of its log abundance, over all libraries",
        ),
    ),
    "genes": Group(
        "Diagnostics are the worst of the gene's isoforms'.",
        _along(
            "gene",
            gene_name="From the annotation",
            converged="Whether its modes were found, the fast sampler moved, and any R-hat is at most 1.05",
            steps="Newton's, to the mode",
            acceptance="The fast sampler's rate",
            r_hat="NUTS's split R-hat, on ranks",
            ess="NUTS's effective sample size",
            divergences="NUTS's",
            spread="The sd of log shares between libraries",
            bias_shape="Of the Gamma bias over a kilobase",
            junction_misfit="The proportion of its alternative junctions' reads that the fit misplaces, beyond noise",
            coverage_misfit="The same, of its fragments among its windows. Both are NaN with under 20",
        ),
    ),
    "libraries": Group(
        "What was counted and learned of each library.",
        _along(
            "library",
            fragments="All of them, which the next six add up to",
            assigned="Those that fit a transcript",
            intronic="Those that fit only their gene's unspliced RNA",
            incompatible="Those that lie in a gene but fit nothing, or are on the wrong strand",
            intergenic="Those that lie in no gene",
            multi_mapped="Those with several alignments and an `NH` tag. Each counts once, shared among them",
            filtered="Those unmapped, failed by the sequencer, or with mates on two chromosomes or on one strand",
            unmated="Paired reads whose mate was not found",
            has_umis="Whether its reads carry UMIs, so that counts are of molecules",
            overdispersion="The variance of its counts over their mean, which PCR duplicates raise above 1",
            genomic_dna="Its fragments of genomic DNA per kilobase",
            strandedness="Unstranded, forward or reverse",
            sense_share="The proportion of first reads on their transcript's strand",
            read_length="In bases",
            fragment_mean="Of fragment length, in bases",
            fragment_sd="Its sd",
            fragment_basis="What fragment lengths were learned from",
            table_counts="Of an exon table: its sum",
            layout="Of an exon table: which reads it counts",
            decay="Of an exon table: the fall in log coverage per base from the 3' end",
        )
        | _along("library fragment_length", length_chance="The probability of each fragment length")
        | _along("library end distance", position_bias="By a fragment's distance from each end of its molecule")
        | _along("library gc_percent", gc_bias="By a fragment's GC content")
        | _along("library end offset hexamer", priming_bias="By the bases round each end of a fragment"),
    ),
    "samples": Group("The sheet.", _along("library covariate", covariates="As text")),
    "annotation": Group(
        "Each copy of a transcript is a row. A position is 0-based, plus 2³² times its place in the coordinate "
        "`contig`. Names, biotypes, tags and coding stretches are there if the annotation gives any.",
        _along(
            "row",
            transcript_index="Its place in `transcripts`",
            exon_count="Its exons, which follow those of the rows before it",
            strand="1, -1 or 0",
            family="Numbers its gene's copy",
            transcript_name="From the annotation",
            gene_biotype="From the annotation",
            transcript_biotype="From the annotation",
            tags="Which of canonical, basic, incomplete and supported (at level 1) the annotation calls it",
            coding_start="The position of the coding stretch's first base",
            coding_end="The position after its last",
            coding_phase="Of its first codon",
        )
        | _along("exon", **{f"exon_{name}": meaning for name, meaning in _POSITIONS.items()}),
    ),
    "exons": Group(
        "The pieces into which exons' ends cut each locus, or the bins of an exon table.",
        _along("exon", **_POSITIONS, strand="1, -1 or 0", gc="The fraction of G and C; NaN with no genome")
        | _along("library exon", counts="Fragments, of which one may be split among pieces"),
    ),
    "ends": Group(
        "Where the molecules of first and last exons end. Only fragmented libraries tell, and only in exons with ten "
        "fragments. Positions lie between bases, as in `annotation`.",
        _along(
            "end",
            end_gene="The id of a gene that has the exon",
            strand="1, -1 or 0",
            three_prime="Whether it is the molecules' 3' end",
            splice_site="The exon's inner edge, by which transcripts share it",
            position="Its outer edge",
            annotated="Whether an annotated transcript ends there",
        )
        | _along(
            "library end",
            use="The proportion of the exon's molecules that end there",
            lower="Its 5% quantile",
            upper="Its 95% quantile",
        ),
    ),
    "junctions": Group(
        "The annotation's introns.",
        _along("junction", **_POSITIONS) | _along("library junction", counts="Reads across it"),
    ),
}


def dataset(group: str, values: Mapping[str, Any], coords: Any = None, attrs: Any = None) -> xr.Dataset:
    """A group from its variables' values. Each must be declared above."""
    declared = GROUPS[group].variables
    variables = {
        name: (declared[name].dimensions, array, {"description": declared[name].meaning})
        for name, array in values.items()
    }
    return xr.Dataset(variables, coords, attrs)
