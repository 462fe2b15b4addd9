"""Each maker's GTF and GFF3, with the transcripts that the maker means."""

import numpy as np
import pandas as pd
import pytest

from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.transcripts import read_annotation
from data.errors import InputError
from inference.fit import fit, load
from tests.helpers import CASES, FAULTS, pairs, sheet_of, write_bam, write_gtf


def written(tmp_path, *rows):
    """Each row is a type, a start, an end and attributes; and perhaps a strand and a phase."""
    lines = ((kind, start, end, *(rest or ["+", "."]), text) for kind, start, end, text, *rest in rows)
    (tmp_path / "a.gff").write_text("".join("c\tx\t{}\t{}\t{}\t.\t{}\t{}\t{}\n".format(*line) for line in lines))
    return read_annotation(tmp_path / "a.gff")


def structures(annotation):
    """Each transcript's gene and its exons, 1-based, in order of place."""
    exons = np.c_[annotation.exon_start + 1, annotation.exon_end] % CONTIG_STRIDE
    stretches = [list(map(tuple, part.tolist())) for part in np.split(exons, annotation.first_exon[1:-1])]
    return sorted(zip(annotation.transcripts.gene_id, stretches, strict=True), key=lambda pair: pair[1])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tair.gff3", [("G1.1", "G1", 602), ("G2.1", "G2", 501)]),
        ("same_id_two_places.gtf", [("NM_1", "G", 602)] * 2),
        ("gtf22.gtf", [("T", "G", 1602)]),
        ("agat.gtf", [("XM_1.3", "gene-A", 801)]),
        ("sgd.gff3", [("YAL1_id001", "YAL1", 1051), ("YAL1_id002", "YAL1", 1381), ("snR1_snoRNA", "snR1", 201)]),
    ],
)
def test_transcripts_and_their_lengths(name, expected):
    rows = read_annotation(FAULTS / "annotations" / name).transcripts
    assert list(zip(rows.transcript_id, rows.gene_id, rows.length, strict=True)) == expected


@pytest.mark.parametrize(
    ("name", "lengths"), [("refseq_mt.gtf", [71, 954, 1559, 956, 1539]), ("refseq_bacterium.gtf", [901, 1001, 1001])]
)
def test_genes_that_share_a_transcript_id_stay_apart(name, lengths):
    rows = read_annotation(FAULTS / "annotations" / name).transcripts
    assert list(rows.length) == lengths
    assert rows.transcript_id.is_unique and rows.gene_id.is_unique and rows.family.is_unique


BACTERIAL = {
    "a.gff3": "c\tr\tgene\t10\t900\t.\t+\t.\tID=gene-a;Name=thrA\nc\tr\tCDS\t10\t900\t.\t+\t0\tID=cds-a;Parent=gene-a\n"
    "c\tr\tgene\t1000\t1100\t.\t-\t.\tID=gene-t\nc\tr\ttRNA\t1000\t1100\t.\t-\t.\tID=rna-t;Parent=gene-t\nc\tr\texon\t1000\t1100\t.\t-\t.\tParent=rna-t\n",
    "a.gtf": 'c\tr\tCDS\t10\t897\t.\t+\t0\tgene_id "a"; transcript_id "a1";\n'
    'c\tr\tstop_codon\t898\t900\t.\t+\t0\tgene_id "a"; transcript_id "a1";\n'
    'c\tr\texon\t1000\t1100\t.\t-\t.\tgene_id "t"; transcript_id "t1";\n'
    'c\tr\tCDS\t1010\t1050\t.\t-\t.\tgene_id "t"; transcript_id "t1";\n',
    "prokka.gff": "c\tp\tCDS\t10\t900\t.\t+\t0\tID=P_1;product=x\nc\tp\tCDS\t1000\t1100\t.\t-\t0\tID=P_2\n",
}


@pytest.mark.parametrize("name", BACTERIAL)
def test_genes_with_no_exon_rows_are_kept(name, tmp_path):
    (tmp_path / name).write_text(BACTERIAL[name])
    assert sorted(read_annotation(tmp_path / name).transcripts.length) == [101, 891]


def test_a_protein_is_no_transcript_even_if_its_row_is_gone(tmp_path):
    rows = ("mRNA", 100, 900, "ID=t;Parent=g"), ("exon", 100, 900, "Parent=t"), ("CDS", 200, 800, "Parent=t,t-Protein")
    assert structures(written(tmp_path, *rows)) == [("g", [(100, 900)])]


def test_a_transcript_with_no_exons_is_its_span_less_its_introns(tmp_path):
    found = written(
        tmp_path,
        ("mRNA", 100, 2000, "ID=t;Parent=g"),
        ("five_prime_UTR_intron", 151, 299, "Parent=t"),
        ("CDS", 350, 600, "Parent=t"),
        ("CDS", 801, 1200, "Parent=t"),
        ("CDS", 1202, 1800, "Parent=t"),  # after a frameshift
    )
    assert structures(found) == [("g", [(100, 150), (300, 600), (801, 2000)])]


def test_records_with_no_parts_are_kept_unless_they_are_regions(tmp_path):
    found = written(
        tmp_path,
        ("region", 1, 9000, "ID=c:1..9000"),
        ("pseudogene", 100, 400, "ID=lone"),
        ("gene", 1000, 1080, "ID=g"),
        ("tRNA", 1000, 1080, "ID=t;Parent=g"),
        ("gene", 2000, 8000, "ID=locus"),
        ("V_gene_segment", 3000, 3300, "ID=v;Parent=V"),
        ("exon", 3000, 3300, "Parent=v"),
        ("gene", 10_000, 900_000, "ID=filtered"),
    )
    assert structures(found) == [("lone", [(100, 400)]), ("g", [(1000, 1080)]), ("V", [(3000, 3300)])]


def test_a_part_that_names_only_its_gene_makes_no_second_transcript(tmp_path):
    found = written(
        tmp_path,
        ("gene", 100, 900, "ID=g"),
        ("mRNA", 100, 900, "ID=t;Parent=g"),
        ("exon", 100, 900, "Parent=t"),
        ("CDS", 200, 700, "Parent=g"),
    )
    assert structures(found) == [("g", [(100, 900)])] and found.transcripts.coding_end.item() == 700


def test_a_mature_mirna_is_of_its_precursors_gene(tmp_path):
    found = written(
        tmp_path,
        ("gene", 100, 180, "ID=g;Name=MIR1"),
        ("primary_transcript", 100, 180, "ID=p;Parent=g"),
        ("exon", 100, 180, "Parent=p"),
        ("miRNA", 110, 131, "ID=m;Parent=p"),
        ("exon", 110, 131, "Parent=m"),
    )
    assert list(found.transcripts.gene_id) == ["g", "g"] and list(found.transcripts.gene_name) == ["MIR1", "MIR1"]


def test_prokkas_gene_and_mrna_are_one_transcript(tmp_path):
    rows = ("gene", 100, 900, "ID=g"), ("mRNA", 100, 900, "ID=m"), ("CDS", 100, 900, "ID=c;Parent=g,m")
    assert structures(written(tmp_path, *rows)) == [("g", [(100, 900)])]


def test_each_protein_of_a_viral_gene_is_a_transcript_and_a_lone_utr_is_none(tmp_path):
    long, short = [(560, 1112), (1229, 1545)], [(560, 974), (1229, 1545)]
    rows = [("five_prime_UTR", 1, 265, "ID=utr"), ("gene", 560, 1545, "ID=g")]
    rows += [("CDS", *exon, "ID=cds-AP_1.1;Parent=g") for exon in long]
    rows += [("CDS", *exon, "Parent=g;protein_id=AP_2.1") for exon in short]
    found = written(tmp_path, *rows)
    assert structures(found) == [("g", short), ("g", long)] and list(found.transcripts.transcript_id) == [
        "AP_1.1",
        "AP_2.1",
    ]


def test_overlapping_bacterial_genes_are_not_isoforms(tmp_path):
    found = written(tmp_path, ("CDS", 100, 1003, "ID=a"), ("CDS", 1000, 2000, "ID=b"))
    assert found.transcripts.family.is_unique


NM = 'gene_id "G"; transcript_id "NM";'
COPIES = [[(100, 400), (600, 950)], [(2100, 2400), (2600, 2950)]]


@pytest.mark.parametrize(
    "rows",
    [
        [("exon", *exon, NM) for copy in COPIES for exon in copy]
        + [("transcript", at, at + 850, NM) for at in (100, 2100)],
        [("exon", *exon, f'{NM} exon_number "{1 + at}";') for copy in COPIES for at, exon in enumerate(copy)],
        [("exon", *exon, f"{NM} exon_number {2 - at};", "-", ".") for copy in COPIES for at, exon in enumerate(copy)],
    ],
)
def test_tandem_copies_are_told_by_their_rows_or_numbers(rows, tmp_path):
    assert structures(written(tmp_path, *rows)) == [("G", copy) for copy in COPIES]


@pytest.mark.parametrize(
    "copies", [[[(100, 170)], [(300_100, 300_170)]], [[(100, 300), (1100, 1500)], [(50_100, 50_300), (51_100, 51_503)]]]
)
def test_distant_copies_are_told_by_their_likeness(copies, tmp_path):
    found = written(tmp_path, *(("exon", *exon, NM) for copy in copies for exon in copy))
    assert structures(found) == [("G", copy) for copy in copies]


def test_no_real_human_transcript_is_taken_for_copies(shared):
    assert read_annotation(shared / "data/annotation/human.gtf.gz").transcripts.transcript_id.is_unique


def test_a_huge_intron_is_one_if_the_file_says_so(tmp_path):
    exons = [(100, 400), (5_000_000, 5_000_300)]
    found = written(tmp_path, ("transcript", 100, 5_000_300, NM), *(("exon", *exon, NM) for exon in exons))
    assert structures(found) == [("G", exons)]


def test_cds_biotypes_and_names_are_kept_in_either_format(tmp_path):
    ids = 'gene_id "G"; transcript_id "T"; gene_name "N"; transcript_name "N-1"; '
    ids += 'gene_type "coding"; transcript_type "nmd";'
    gtf = [("exon", 100, 900, ids, "-", "."), ("CDS", 203, 400, ids, "-", 0), ("CDS", 500, 800, ids, "-", 2)]
    gtf += [("stop_codon", 200, 202, ids, "-", 0)]
    gff = [
        ("gene", 100, 900, "ID=gene:G;gene_id=G;Name=N;biotype=coding", "-", "."),
        ("mRNA", 100, 900, "ID=transcript:T;Parent=gene:G;transcript_id=T;Name=N%2D1;biotype=nmd", "-", "."),
        ("exon", 100, 900, "Parent=transcript:T;Name=E1", "-", "."),
        ("CDS", 200, 400, "Parent=transcript:T", "-", 0),
        ("CDS", 500, 800, "Parent=transcript:T", "-", 2),
    ]
    expected = {"transcript_id": "T", "gene_id": "G", "gene_name": "N", "transcript_name": "N-1"}
    expected |= {"gene_biotype": "coding", "transcript_biotype": "nmd"}
    expected |= {"coding_start": 199, "coding_end": 800, "coding_phase": 2}
    for rows in (gtf, gff):
        assert written(tmp_path, *rows).transcripts[list(expected)].iloc[0].to_dict() == expected


@pytest.mark.parametrize(
    ("stated", "tags"),
    [
        ('transcript_support_level "1 (assigned to previous version 5)"; tag "CCDS"; tag "basic";', "basic,supported"),
        ('tag "MANE Select"; note "basic";', "canonical"),
        ("tag=gencode_basic,Ensembl_canonical,cds_end_NF;transcript_support_level=5", "canonical,basic,incomplete"),
        ('locus_tag "basic"; tag "CCDS";', ""),
    ],
)
def test_the_makers_tags_are_kept(stated, tags, tmp_path):
    row = ("exon", 100, 900, f'gene_id "G"; transcript_id "T"; {stated}', "-", ".")
    assert written(tmp_path, row).transcripts.tags.tolist() == [tags]


def test_a_fit_keeps_them_and_an_older_one_has_none():
    from data.store import stored_annotation

    path = CASES / "gff3_ensembl/annotation.gff3"
    stored = stored_annotation(fit(CASES / "base/samples.tsv", path, draws=0)).transcripts
    pd.testing.assert_frame_equal(stored, read_annotation(path).transcripts, check_like=True, check_dtype=False)
    assert (stored_annotation(load(CASES.parent / "stored/format1.nc")).transcripts.coding_start == -1).all()


EXONS = [(1000, 1400), (2000, 2300), (3000, 3300), (4000, 4400)]


def two_chromosomes(tmp_path, annotated, aligned, fragments):
    """A gene on chr1, and one that lies 20 kb further on the second chromosome."""
    rng, further = np.random.default_rng(0), (np.array(EXONS) + 20_000).tolist()
    gtf = write_gtf(tmp_path / "a.gtf", {"A.1": ("+", EXONS), "B.1": ("+", further)})
    lines = gtf.read_text().splitlines(keepends=True)
    gtf.write_text("".join(lines[:4] + [line.replace("chr1", annotated) for line in lines[4:]]))
    reads = pairs("a", EXONS, 2000, rng) + [
        line.replace("chr1", aligned) for line in pairs("b", further, fragments, rng)
    ]
    return sheet_of(write_bam(tmp_path / "s.bam", reads, contigs=("chr1", aligned))), gtf


@pytest.mark.parametrize("fragments", [1000, 40])
def test_chromosome_names_that_disagree_are_named(fragments, tmp_path):
    with pytest.raises(InputError, match=r"lacks the annotation's chr2, but has .* on NC_000002\.12"):
        fit(*two_chromosomes(tmp_path, "chr2", "NC_000002.12", fragments), draws=0)


def test_a_scaffold_matches_its_accession_and_a_missing_one_is_named(tmp_path, caplog):
    fitted = fit(*two_chromosomes(tmp_path, "KI270742.1", "chrUn_KI270742v1", 500), draws=0)
    np.testing.assert_allclose(fitted.unpooled.counts[0], [2000, 500], rtol=0.01)
    fit(*two_chromosomes(tmp_path, "chr2", "chrEBV", 0), draws=0)
    assert "Genes get zeros" in caplog.text and "1 in all, on chr2" in caplog.text
