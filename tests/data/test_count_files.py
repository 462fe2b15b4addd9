"""Other programs' counts: their formats, their runs, their genes, and values that are no counts."""

import numpy as np
import pandas as pd
import pytest

from data.errors import InputError
from data.tables.count_tables import read_counts
from data.tables.exon_counts import read_exon_counts
from data.tables.sheet import read_sheet
from tests.helpers import CASES, FAULTS, count_study, table

RUNS = pd.DataFrame({"sample": ["a", "b"]})
COUNTS = np.array([[120, 3], [0, 70], [45, 5]])
IDS = ["x1", "x2", "x3"]


def rows(template, counts):
    return "".join(template.format(id=name, n=count, few=count // 20) for name, count in zip(IDS, counts, strict=True))


# By a file's name: what comes before its rows, each row, and what comes after.
FORMATS = {
    "{}/quant.sf": ("Name\tLength\tEffectiveLength\tTPM\tNumReads\n", "{id}\t900\t700.125\t1.5\t{n}.000\n", ""),
    "{}/abundance.tsv": ("target_id\tlength\teff_length\test_counts\ttpm\n", "{id}\t900\t700\t{n}\t1.5\n", ""),
    "{}.quant": ("tname\tlen\tnum_reads\n", "{id}\t900\t{n}\n", ""),
    "{}_ReadsPerGene.out.tab": ("N_unmapped\t9\t9\t9\nN_noFeature\t1\t999\t2\n", "{id}\t1\t{few}\t{n}\n", ""),
    "{}/ReadsPerGene.out.tab": ("N_unmapped\t9\t9\t9\n", "{id}\t1\t{n}\t{few}\n", ""),
    "{}ReadsPerGene.out.tab": ("N_unmapped\t9\t9\t9\n", "{id}\t{n}\t{few}\t{few}\n", ""),
    "{}.htseq.txt": ("", "{id}\t{n}\n", "__no_feature\t999\n__too_low_aQual\t5\n"),
    "GSM1_{}_raw.tsv": ("", "{id}\tname\t{n}\n", "no_feature\t\t999\n"),
    "{}.counts": ("# Program:featureCounts\nGeneid\tChr\tStart\tLength\tx.bam\n", "{id}\t1\t5\t900\t{n}\n", ""),
}


def write_run(folder, name, counts, form="{}/quant.sf"):
    (path := folder / form.format(name)).parent.mkdir(parents=True, exist_ok=True)
    before, row, after = FORMATS[form]
    path.write_text(before + rows(row, counts) + after)
    return path


@pytest.mark.parametrize("form", FORMATS)
def test_each_programs_files_are_read_and_their_runs_summed(form, tmp_path):
    paths = [write_run(tmp_path / "all", name, counts, form) for name, counts in zip("ab", COUNTS.T, strict=True)]
    for sources in ([tmp_path / "all"], paths[::-1]):
        found = read_counts(sources, RUNS, None)
        assert list(found.rows.index) == IDS and (found.counts == COUNTS).all()
    more = write_run(tmp_path / "more", "lane2", COUNTS[:, 1], form)
    runs = read_sheet(pd.DataFrame({"sample": ["a", "b", "a"], "quant": [*paths, more]}))
    for sources in ([], [*paths, more]):
        np.testing.assert_array_equal(read_counts(sources, runs, None).counts, np.c_[COUNTS.sum(axis=1), COUNTS[:, 1]])


def test_lanes_of_salmon_are_all_used():
    folder = FAULTS / "salmon_lanes"
    found = read_counts([], read_sheet(folder / "samples.tsv"), folder / "tx2gene.tsv")
    np.testing.assert_allclose(found.counts.sum(axis=0), table(folder / "totals.tsv").fragments, rtol=1e-4)


def test_the_draws_of_runs_add_their_variances(tmp_path):
    paths = [write_run(tmp_path, name, [100, 200, 300], "{}.quant") for name in "ab"]
    for name, step in [("a", 3), ("b", 4)]:
        draws = np.add.outer([100.0, 200, 300], [-step, 0, step])
        pd.DataFrame(draws).add_prefix("bootstrap.").to_parquet(tmp_path / f"{name}.infreps.pq")
    found = read_counts([], pd.DataFrame({"sample": "s", "quant": list(map(str, paths))}), None)
    np.testing.assert_allclose(found.variance * found.counts**2, 25, rtol=1e-5)
    assert found.length is None


def test_a_folder_and_its_file_are_the_same_file(tmp_path):
    path = write_run(tmp_path, "a", COUNTS[:, 0])
    with pytest.raises(InputError, match="a and b have the same file"):
        read_counts([], RUNS.assign(salmon=[str(path), str(path.parent)]), None)


@pytest.mark.parametrize("undefined", ["0.00", "150", "NA"])
def test_an_undefined_length_is_no_measurement(undefined, tmp_path):
    for name, length in zip("abc", [undefined, 20, 45], strict=True):
        header = "gene_id\tlength\teffective_length\texpected_count\n"
        (tmp_path / f"{name}.genes.results").write_text(f"{header}g\t150\t{length}\t50\nh\t90\t0\t5\n")
    found = read_counts([tmp_path], pd.DataFrame({"sample": list("abc")}), None)
    np.testing.assert_allclose(found.length, [[30, 20, 45], [90, 90, 90]], rtol=1e-5)


@pytest.mark.parametrize(
    "labels",
    [
        ["/data/star/a/Aligned.sortedByCoord.out.bam", "/data/star/b/Aligned.sortedByCoord.out.bam"],
        ["X.data.star.a.Aligned.out.bam", "X.data.star.b.Aligned.out.bam"],
        ["one/a_Aligned.out.bam", "two\\b.markdup.sorted.bam"],
        ["a_trimmed.hisat2.bam", "b_trimmed.hisat2.bam"],
        ["a_S1_L001.bam", "b_S2_L001.bam"],
        ["../bams/SRR2.bam", "../bams/SRR1.bam"],
    ],
)
def test_columns_named_after_bams(labels, tmp_path):
    pd.DataFrame(COUNTS, IDS, labels).iloc[:, ::-1].to_csv(tmp_path / "c.tsv", sep="\t")
    runs = RUNS.assign(bam=["bams/SRR2.bam", "bams/SRR1.bam"])
    np.testing.assert_array_equal(read_counts([tmp_path / "c.tsv"], runs, None).counts, COUNTS)


def test_a_column_for_each_run_is_summed_and_a_missing_one_named(tmp_path):
    frame = pd.DataFrame(np.c_[COUNTS, [1, 2, 3]], IDS, ["a.bam", "b.bam", "a_again.bam"])
    runs = pd.DataFrame({"sample": list("aba"), "bam": frame.columns})
    frame.to_csv(tmp_path / "c.csv")
    for source in (frame, [tmp_path / "c.csv"]):
        np.testing.assert_array_equal(read_counts(source, runs, None).counts[:, 0], [121, 2, 48])
    assert (read_counts(frame.add_prefix("X.data."), runs, None).counts[:, 0] == [121, 2, 48]).all()
    with pytest.raises(InputError, match=r"none for a_again\.bam"):
        read_counts(frame.iloc[:, :2], runs, None)


@pytest.mark.parametrize("labels", [["a", "b", "a"], ["a", "b", "a.1"], ["a_L1", "b_L1", "a_L2"]])
def test_lanes_that_the_sheet_lists_without_files_are_summed(labels):
    frame = pd.DataFrame(np.c_[COUNTS, [1, 2, 3]], IDS, labels)
    runs = pd.DataFrame({"sample": list("aba"), "lane": ["L1", "L1", "L2"]})
    np.testing.assert_array_equal(read_counts(frame, runs, None).counts.T, [[121, 2, 48], COUNTS[:, 1]])


def test_libraries_that_are_alike_are_read_from_one_of_stars_columns(tmp_path):
    for name, forward in [("a", 23), ("b", 26)]:
        (tmp_path / f"{name}.tab").write_text(f"N_unmapped\t9\t9\t9\ng\t100\t{forward}\t{100 - forward}\n")
    assert read_counts([tmp_path], RUNS, None).counts.tolist() == [[77, 74]]


@pytest.mark.parametrize(
    ("text", "ids", "names"),
    [
        ('"","ORF","a","b"\n"7","x1",120,3\n"2","x2",0,70\n"90","x3",45,5\n', IDS, None),
        ("a\tb\tsymbol\nx1\t120\t3\tA\nx2\t0\t70\tB\nx3\t45\t5\tC\n", IDS, list("ABC")),
        (",a,b,gene\nx1,120,3,A\nx2,0,70,A\nx3,45,5,C\n", IDS, list("AAC")),
        ("symbol,gene_id,a,b\nA,x1,120,3\nA,x2,0,70\nC,x3,45,5\n", IDS, list("AAC")),
        (",symbol,a,b\n7157,A,120,3\n672,B,0,70\n1956,C,45,5\n", ["7157", "672", "1956"], list("ABC")),
        ("entrez,a,b,type\n7157,120,3,c\n672,0,70,c\n1956,45,5,c\n", ["7157", "672", "1956"], None),
    ],
)
def test_genes_ids_are_told_from_row_numbers_and_names(text, ids, names, tmp_path):
    (tmp_path / "c.txt").write_text(text)
    found = read_counts([tmp_path / "c.txt"], RUNS, None)
    assert found.rows.index.name == "gene_id" and list(found.rows.index) == ids and (found.counts == COUNTS).all()
    assert found.rows.to_dict("list") == ({"gene_name": names} if names else {})


def test_errors_show_the_real_candidates(tmp_path):
    (tmp_path / "c.tsv").write_text("Geneid\tChr\tStart\tEnd\tStrand\tLength\ta.bam\tB1.bam\ng\t1\t1\t9\t+\t9\t4\t5\n")
    with pytest.raises(InputError, match=r"no entry for the sample b; its unmatched entries are B1\.bam$"):
        read_counts([tmp_path / "c.tsv"], RUNS, None)


@pytest.mark.parametrize("form", ["xlsx", "utf-16", "thousands", "german", "transposed", "two files"])
def test_a_large_table_in_any_form(form, tmp_path):
    counts, sheet, _ = count_study(np.random.default_rng(0), genes=400)
    path = tmp_path / ("c.xlsx" if form == "xlsx" else "c.txt")
    grouped = counts.map("{:,}".format)
    {
        "xlsx": lambda: counts.to_excel(path),
        "utf-16": lambda: counts.to_csv(path, sep="\t", encoding="utf-16"),
        "thousands": lambda: grouped.to_csv(path),
        "german": lambda: grouped.replace(",", ".", regex=True).to_csv(path, sep=";"),
        "transposed": lambda: counts.T.to_csv(path),
        "two files": lambda: [counts.iloc[:, :2].to_csv(path), counts.iloc[::-1, 2:].to_csv(tmp_path / "d.txt")],
    }[form]()
    found = read_counts(sorted(tmp_path.iterdir()), sheet, None)
    assert list(found.rows.index) == list(counts.index) and (found.counts == counts).all(axis=None)


def per_million(values):
    return 1e6 * values / values.sum()


@pytest.mark.parametrize(
    "scale",
    [
        lambda counts: np.log2(counts + 1),
        lambda counts: np.log1p(counts).round(),
        lambda counts: np.log10(per_million(counts) + 1).round(2),
        per_million,
        lambda counts: per_million(counts).round(),
        lambda counts: per_million(counts).round(1)[counts.mean(axis=1) > 30],
        lambda counts: per_million(counts) * [0.8, 1.25, 1, 0.9, 1 / 0.9, 1],
        lambda counts: counts / 211.7,
    ],
)
def test_values_that_are_not_counts_are_refused(scale, tmp_path):
    counts, sheet, _ = count_study(np.random.default_rng(0))
    scale(counts).to_csv(tmp_path / "c.csv")
    for source in (scale(counts), [tmp_path / "c.csv"]):
        with pytest.raises(InputError, match="are not counts"):
            read_counts(source, sheet, None)


def test_estimated_scaled_and_rarefied_counts_are_counts():
    rng = np.random.default_rng(0)
    counts, sheet, _ = count_study(rng)
    rarefied = counts.apply(lambda library: rng.multinomial(10**6, library / library.sum()))
    for values in (counts * rng.uniform(0.9, 1.1, counts.shape), rarefied, counts // 100):
        np.testing.assert_array_equal(read_counts(values, sheet, None).counts, values)


@pytest.mark.parametrize(
    "text",
    [
        "transcript_id,gene_name,gene_id\nx1,A,G1\nx2,A,G1\nx3,B,G2\n",
        "Gene stable ID\tGene type\tTranscript stable ID\tGene name\nG1\tc\tx1.4\tA\nG1\tc\tx2.1\tA\nG2\tc\tx3.1\tB\n",
        '"","TXNAME","GENEID","SYMBOL"\n"1","x1","G1","A"\n"2","x2","G1","A"\n"3","x3","G2","B"\n',
        '"tx" "gene" "symbol"\n"1" "x1" "G1" "A"\n"2" "x2" "G1" "A"\n"3" "x3" "G2" "B"\n',
        "x1\tG1\tA\nx2\tG1\tA\nx3\tG2\tB\n",
    ],
)
def test_tx2genes_header_is_obeyed(text, tmp_path):
    (tmp_path / "map").write_text(text)
    found = read_counts(pd.DataFrame(COUNTS, IDS, ["a", "b"]), RUNS, tmp_path / "map").rows
    assert found.to_dict("list") == {"gene_id": ["G1", "G1", "G2"], "gene_name": ["A", "A", "B"]}


def exon_table(tmp_path, version, flags):
    command = " ".join(f'"{word}"' for word in ["featureCounts", *flags.split()])
    lines = [f"# Program:featureCounts v{version}; Command:{command}", "Geneid\tChr\tStart\tEnd\tStrand\tLength\ta.bam"]
    (tmp_path / "fc.txt").write_text("\n".join([*lines, "g\tchr1\t1\t90\t+\t90\t40\n"]))
    return tmp_path / "fc.txt"


@pytest.mark.parametrize(
    ("version", "flags", "fragments"), [("2.0.3", "-p", 20), ("2.0.3", "-p --countReadPairs", 40), ("2.0.1", "-p", 40)]
)
def test_featurecounts_command_tells_whether_mates_were_counted(version, flags, fragments, tmp_path):
    assert read_counts([exon_table(tmp_path, version, flags)], RUNS[:1], None).counts.item() == fragments


@pytest.mark.parametrize(("flags", "cause"), [("-f", "without -O"), ("-f -O --fraction", "with --fraction")])
def test_an_exon_table_must_count_every_touch(flags, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_exon_counts(None, [exon_table(tmp_path, "2.0.3", flags)], CASES / "base/annotation.gtf")
