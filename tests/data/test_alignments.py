import gzip
import io
from contextlib import suppress

import numpy as np
import pysam
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.alignments import bgzf
from data.alignments.evidence import gather_evidence, load_fragments
from data.alignments.intron_chains import no_chains
from data.alignments.records import parse_reads
from data.annotation.loci import make_loci
from data.annotation.transcripts import read_annotation
from data.assignment.junctions import molecule_strands
from data.assignment.placement import load_regional, place
from data.errors import InputError
from data.example import EXAMPLE
from tests.helpers import CASES, FAULTS, bases_of, pair, write_bam, write_gtf

RAW = (CASES / "base/control_1.bam").read_bytes()
RECORDS = gzip.decompress(RAW)


def reads_of(stretches):
    return np.concatenate([reads for reads, _, _ in parse_reads(iter(stretches), 2, no_chains())])


def test_fragments_are_those_that_htslib_reads(tmp_path):
    rows = load_fragments(gather_evidence([EXAMPLE / "control1.bam"], tmp_path, threads=3))
    with pysam.AlignmentFile(EXAMPLE / "control1.bam") as file:
        expected = sorted(
            (read.reference_start, read.reference_start + read.template_length) for read in file if not read.is_reverse
        )
    assert sorted(zip(rows.start, rows.end, strict=True)) == expected


@settings(deadline=None, derandomize=True, max_examples=25)
@given(st.lists(st.integers(1, len(RECORDS) - 1), max_size=20))
def test_records_may_be_split_anywhere(cuts):
    whole = np.frombuffer(RECORDS, np.uint8).copy()
    found = reads_of(np.split(whole, sorted(cuts)))
    expected = reads_of([whole])
    assert (found == expected).all()


@settings(deadline=None, derandomize=True, max_examples=150)
@given(st.integers(0, len(RAW) - 1), st.integers(1, 255), st.booleans())
def test_damaged_bytes_give_a_message_or_the_same_content(at, change, cut):
    damaged = bytearray(RAW[: at + 1] if cut else RAW)
    damaged[at] ^= change
    with suppress(InputError):
        assert b"".join(map(bytes, bgzf.inflate(io.BytesIO(damaged), 1))) == RECORDS


@settings(deadline=None, derandomize=True, max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 255)), min_size=1, max_size=4))
def test_damaged_records_are_never_read_out_of_bounds(changes):
    damaged = np.frombuffer(RECORDS, np.uint8).copy()
    for at, value in changes:
        damaged[at] = value
    with suppress(InputError):
        reads = reads_of([damaged])
        assert (reads["start"] <= reads["end"]).all() and (reads["contig"] < 2).all()


def test_a_file_cut_between_blocks_is_truncated(tmp_path):
    (tmp_path / "cut.bam").write_bytes(RAW[: -len(bgzf.END_MARKER)])
    with pytest.raises(InputError, match="truncated"):
        gather_evidence([tmp_path / "cut.bam"], tmp_path / "store")


def test_a_long_cigar_beyond_512_megabases(tmp_path):
    line = f"r\t0\tchr1\t900000001\t60\t{'2M1D' * 40_000}5M100N5M\t*\t0\t0\t*\t*"
    rows = load_fragments(gather_evidence([write_bam(tmp_path / "a.bam", [line], 1_000_000_000)], tmp_path))
    assert (rows.end[0], *rows.links[rows.left_chain[0], 1:]) == (900_120_110, 900_120_005, 900_120_105)


def test_fragments_fit_just_the_isoforms_that_hold_their_reads(tmp_path):
    """Many loci with the same layout, so that no cached path can pass for another."""
    rng = np.random.default_rng(0)
    isoforms = {}
    lines = []
    expected = {}
    for gene in range(30):
        exons = 3000 * gene + np.array([(0, 200), (300, 340), (500, 620), (800, 1000)])
        variants = [exons, exons[[0, 2, 3]], exons[[0, 1, 3]]]
        isoforms |= {f"G{gene}.{at}": ("+", each) for at, each in enumerate(variants)}
        for at in range(40):
            bases, start = bases_of(variants[at % 3]), rng.integers(250)
            lines += pair(f"{gene}:{at}", bases, start, 180)
            reads = bases[start + 3 : start + 57], bases[start + 123 : start + 177]
            holds = [
                all(np.array_equal(whole[(whole >= read[0]) & (whole <= read[-1])], read) for read in reads)
                for whole in map(bases_of, variants)
            ]
            expected.setdefault((bases[start], bases[start + 179] + 1), []).append(
                set(3 * gene + np.flatnonzero(holds))
            )
    loci = make_loci(read_annotation(write_gtf(tmp_path / "a.gtf", isoforms)), np.arange(90), stranded=True)
    placed = place(
        load_regional(
            gather_evidence([write_bam(tmp_path / "a.bam", lines)], tmp_path), np.array([0]), loci.start, loci.end
        ),
        loci,
        -1,
    )
    assert len(placed.fragments) == placed.window_counts.sum() == 1200
    for locus, fragment in zip(np.repeat(np.arange(30), 40), placed.fragments, strict=True):
        rows = loci.transcript[
            loci.first_isoform[locus] + placed.options["isoform"][fragment["first_option"] : fragment["last_option"]]
        ]
        assert set(rows[rows >= 0]) in expected[fragment["start"], fragment["end"]]


def test_a_fragment_in_the_first_piece_of_any_locus_is_placed(tmp_path):
    genes = {f"G{gene}.1": ("-", [(1000 * gene, 1000 * gene + 500)]) for gene in range(20)}
    loci = make_loci(read_annotation(write_gtf(tmp_path / "a.gtf", genes)), np.arange(20), stranded=False)
    lines = [
        line
        for gene in range(20)
        for flag in (0, 192)
        for line in pair(f"{gene}:{flag}", np.arange(30_000), 1000 * gene + 10, 200)
    ]
    lines = [
        line.replace("\t163\t", "\t99\t").replace("\t83\t", "\t147\t") if ":192" in line else line for line in lines
    ]
    reads = load_regional(
        gather_evidence([write_bam(tmp_path / "a.bam", lines)], tmp_path), np.array([0]), loci.start, loci.end
    )
    assert list(place(reads, loci, 0).fates) == [40, 0, 0]


def test_an_overhang_is_not_counted_in_the_intron(tmp_path):
    loci = make_loci(
        read_annotation(write_gtf(tmp_path / "a.gtf", {"A.1": ("+", [(100, 500), (900, 1200)])})),
        np.arange(1),
        stranded=True,
    )
    bam = write_bam(tmp_path / "a.bam", pair("r", np.arange(100, 600), 202, 200))
    placed = place(load_regional(gather_evidence([bam], tmp_path), np.array([0]), loci.start, loci.end), loci, -1)
    assert placed.window_counts[loci.window[0]] == 1


def fragments_of(path, store):
    rows = load_fragments(gather_evidence([path], store))
    introns = [map(tuple, rows.links[chain, 1:].tolist()) for chain in (rows.left_chain, rows.right_chain)]
    return sorted(zip(rows.start.tolist(), rows.end.tolist(), rows.share.tolist(), *introns, strict=True))


def rewritten(path, target, change):
    """The records that `change` returns, as SAM lines."""
    with pysam.AlignmentFile(path) as file:
        target.write_text(str(file.header) + "".join(line + "\n" for read in file for line in change(read)))
    return target


def test_a_cram_needs_no_reference_and_nothing_is_written_beside_one(tmp_path):
    (folder := tmp_path / "genome").mkdir()
    reference, cram = folder / "genome.fa", tmp_path / "a.cram"
    reference.write_bytes((CASES / "base/genome.fa").read_bytes())
    pysam.view("-C", "-T", str(reference), "-o", str(cram), str(CASES / "base/control_1.bam"), catch_stdout=False)
    (folder / "genome.fa.fai").unlink()
    expected = fragments_of(CASES / "base/control_1.bam", tmp_path)
    assert fragments_of(cram, tmp_path / "first") == expected and list(folder.iterdir()) == [reference]
    reference.unlink()
    assert fragments_of(cram, tmp_path / "second") == expected


def test_introns_written_as_deletions_are_introns(tmp_path):
    def with_skips(read):
        read.cigartuples = [(3 if kind == 2 and size >= 20 else kind, size) for kind, size in read.cigartuples]
        return [read.to_string()]

    path = FAULTS / "aligners/bbmap_single.bam"
    found = fragments_of(path, tmp_path)
    assert found == fragments_of(rewritten(path, tmp_path / "n.sam", with_skips), tmp_path)
    assert any(left != (0, 0) for _, _, _, left, _ in found)


@pytest.mark.parametrize(
    ("last", "expected"), [("9M", [(0, 0), (109, 139), (409, 559)]), ("9M99N9M", [(0, 0), (0, 0), (409, 559)])]
)
def test_a_short_deletion_is_no_intron_least_of_all_in_a_file_with_skips(last, expected, tmp_path):
    cigars = {1: "9M19D9M", 101: "9M30D9M", 401: "9M150D9M", 901: last}
    lines = [f"r\t0\tchr1\t{at}\t60\t{cigar}\t*\t0\t0\t*\t*" for at, cigar in cigars.items()]
    assert [row[3] for row in fragments_of(write_bam(tmp_path / "a.bam", lines), tmp_path)][:3] == expected


def test_a_cram_that_lacks_its_last_container_is_truncated(tmp_path):
    (whole,) = (CASES / "cram_embedded").glob("*.cram")
    (tmp_path / "cut.cram").write_bytes(whole.read_bytes()[:-38])
    with pytest.raises(InputError, match="truncated"):
        gather_evidence([tmp_path / "cut.cram"], tmp_path)


def test_a_lone_secondary_mate_is_of_its_pairs_fragment(tmp_path):
    last, first = pair("r", np.arange(9000), 100, 200, tags="\tNH:i:2")
    lines = ["r.2" + last[1:], "r.1" + first[1:], "r.2\t385\tchr1\t5001\t1\t60M\t=\t241\t0\t*\t*\tNH:i:2"]
    assert [row[2] for row in fragments_of(write_bam(tmp_path / "a.bam", lines), tmp_path)] == [0.5, 0.5]


def test_mates_that_hisat_named_apart_are_pairs(tmp_path):
    path = FAULTS / "aligners/hisat_readids.bam"
    evidence = gather_evidence([path], tmp_path)
    assert evidence.unique + evidence.multi_mapped == int(pysam.view("-c", "-f", "64", "-F", "256", str(path)))
    assert not evidence.unmated


@pytest.mark.parametrize(
    "endings", [(".1", ".2"), ("_R1", "_R2"), (":F", ":R"), (" 1:N:0", " 2:N:0"), ("/1", "/3"), ("", "")]
)
def test_a_mates_suffix_is_told_from_a_fragments_number(endings, tmp_path):
    """Fragments r.1 and r.2 overlap, and each has a second place."""
    lines = [
        line.replace("\t", ending + "\t", 1)
        for number in (1, 2)
        for copy in (0, 1)
        for line, ending in zip(
            pair(f"r.{number}", np.arange(9000), 5000 * copy + 10 * number, 200 + number, 60, 256 * copy, "\tNH:i:2"),
            endings[::-1],
            strict=True,
        )
    ]
    lines.sort(key=lambda line: int(line.split("\t")[3]))
    found = [row[:3] for row in fragments_of(write_bam(tmp_path / "a.bam", lines), tmp_path)]
    assert found == [(10, 211, 0.5), (20, 222, 0.5), (5010, 5211, 0.5), (5020, 5222, 0.5)]


def test_secondary_records_may_name_the_primary_mate(tmp_path):
    found = fragments_of(FAULTS / "aligners/spec_style_secondary.sam", tmp_path)
    assert [row[:3] for row in found] == [(100, 300, 0.5), (5100, 5260, 0.5)]


def test_reads_that_find_no_mate_are_refused_unless_their_mates_are_gone(tmp_path):
    path = CASES / "base/control_1.bam"
    apart = rewritten(path, tmp_path / "apart.sam", lambda read: [f"{read.is_read1}{read.to_string()}"])
    with pytest.raises(InputError, match="find no mate"):
        gather_evidence([path, apart], tmp_path)
    firsts = gather_evidence(
        [rewritten(path, tmp_path / "r1.sam", lambda read: [read.to_string()] * read.is_read1)], tmp_path
    )
    assert firsts.unmated == firsts.unique == gather_evidence([path], tmp_path).unique


def test_each_tag_gives_the_transcripts_strand(tmp_path):
    tagged = [(flag, tag) for tag in ("XS:A:-", "TS:A:-", "ts:A:-", "ts:i:45") for flag in (0, 16)]
    lines = [f"r\t{flag}\tchr1\t{1 + at}\t60\t9M99N9M\t*\t0\t0\t*\t*\t{tag}" for at, (flag, tag) in enumerate(tagged)]
    rows = load_fragments(gather_evidence([write_bam(tmp_path / "a.bam", lines)], tmp_path))
    assert list(molecule_strands(rows, None)) == [-1, -1, -1, -1, -1, 1, 0, 0]


@pytest.mark.parametrize("name", ["fragments.parquet", "chains.npy", "copies.npy", "library.json"])
@pytest.mark.parametrize("left", [0, 40])
def test_truncated_evidence_is_read_again(name, left, tmp_path):
    path = CASES / "base/control_1.bam"
    expected = fragments_of(path, tmp_path)
    (stored,) = tmp_path.glob(f"*/{name}")
    stored.write_bytes(stored.read_bytes()[:left])
    assert fragments_of(path, tmp_path) == expected
