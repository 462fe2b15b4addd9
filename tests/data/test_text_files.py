import gzip
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.annotation.contigs import match_contigs
from data.annotation.transcripts import read_annotation
from data.errors import InputError
from data.tables.count_tables import read_counts
from data.tables.sheet import covariates, files, read_sheet
from tests.helpers import CASES

RUNS = pd.DataFrame({"sample": ["a", "b"]})


@pytest.mark.parametrize(
    "text",
    [
        "gene_id\ta\tb\ng1\t1200\t2.5\ng2\t0\t7\ng3\t4\t5\n",
        "\ufeffMy counts;;\r\n;;\r\nGene ID;A;B\r\ng1;1200;2,5\r\n;;\r\ng2;0;7\r\ng3;4;5\r\nTotal;1204;14,5\r\n",
        "b\ta\tgene_id\n2.5\t1200\tg1\n7\t0\tg2\n5\t4\tg3\n",
        '"a" "b"\n"g1" 1200 2.5\n"g2" 0 7\n"g3" 4 5\n',
        ',b,a\ng1,2.5,"1,200.0"\ng2,7,0\ng3,5,4\n__no_feature,1,1\n',
        "# Program:featureCounts\nGeneid\tChr\tLength\tx/a.bam\tx/b.sorted.bam\ng1\t1;1\t9\t1200\t2.5\n"
        "g2\t1\t9\t0\t7\ng3\t1\t9\t4\t5\n",
    ],
)
def test_count_tables_as_people_save_them(text, tmp_path):
    (tmp_path / "counts.gz").write_bytes(gzip.compress(text.encode()))
    found = read_counts([tmp_path / "counts.gz"], RUNS, None)
    assert list(found.rows.index) == ["g1", "g2", "g3"] and found.rows.index.name == "gene_id"
    np.testing.assert_array_equal(found.counts, [[1200, 2.5], [0, 7], [4, 5]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id;a;b\ng1;1,200;3\ng2;4;5\n", "thousands separator"),
        ("id\ta\tb\ng1\t1\tNA\ng2\t4\t5\n", "g1 has 'NA' under b"),
        ("id\ta\tb\ng1\t1\t-2\ng2\t4\t5\n", "0 or more"),
        ("id\ta\tb\ng1\t1\t2\ng1\t4\t5\n", "more than once"),
        ("id\ta\tc\ng1\t1\t2\ng2\t4\t5\n", "no entry for the sample b"),
        ("id\ta\tb\ng1\t1\t2\ng2\t4\t5\ng3\t4", "truncated"),
    ],
)
def test_faults_in_count_tables_are_named(text, cause, tmp_path):
    (tmp_path / "counts").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_counts([tmp_path / "counts"], RUNS, None)


def test_other_programs_outputs(shared):
    folder = shared / "data/quantifier_outputs"
    runs = read_sheet(folder / "samples.tsv")[:2]
    salmon, kallisto = (
        read_counts([folder / name], runs, folder / "tx2gene.csv.gz") for name in ("salmon", "kallisto")
    )
    totals = [
        np.log1p(pd.DataFrame(result.counts).groupby(result.rows.gene_id.array).sum()[0])
        for result in (salmon, kallisto)
    ]
    assert totals[0].corr(totals[1]) > 0.98
    rsem = read_counts([folder / "rsem"], pd.DataFrame({"sample": ["ERR188021"]}), None)
    assert rsem.rows.gene_id.iloc[0] == "ENSG00000000003.14" and rsem.length[0, 0] == pytest.approx(2030.76)
    gibbs = read_counts([folder / "salmon_gibbs"], pd.DataFrame({"sample": ["ERR188088"]}), None)
    assert 0.3 < np.median((gibbs.variance * gibbs.counts)[gibbs.counts > 100]) < 30


def test_nf_cores_sheet(tmp_path):
    (tmp_path / "s.csv").write_text(
        "sample,fastq_1,strandedness,genome_bam,Condition\na,1.fq,auto,a.bam,x\na,2.fq,auto,a.bam,x\nb,3.fq,auto,b1.bam,y\nb,4.fq,auto,b2.bam,y\n"
    )
    runs = read_sheet(tmp_path / "s.csv")
    assert files(runs, "bam") == {"a": [tmp_path / "a.bam"], "b": [tmp_path / "b1.bam", tmp_path / "b2.bam"]}
    assert list(covariates(runs).condition) == ["x", "y"]


def test_chromosome_names_match_across_conventions():
    assert list(match_contigs(["1", "MT", "Un"], ["chrM", "chr1"], "a BAM")) == [1, 0, -1]


@settings(deadline=None, derandomize=True, max_examples=60)
@given(
    st.sampled_from(["base/annotation.gtf", "gff3_ensembl/annotation.gff3", "base/samples.tsv", "base/truth.tsv"]),
    st.integers(0, 400),
    st.binary(max_size=3),
)
def test_damaged_text_is_read_or_refused(tmp_path_factory, name, at, junk):
    content = (CASES / name).read_bytes()
    path = tmp_path_factory.mktemp("fuzz") / "file"
    path.write_bytes(content[:at] + junk + content[at + 2 :])
    with suppress(InputError):
        if "annotation" in name:
            assert (read_annotation(path).transcripts.length > 0).all()
        elif "samples" in name:
            assert len(read_sheet(path)) >= 5
        else:
            assert len(read_counts([path], pd.DataFrame({"sample": ["control_1"]}), None).counts) >= 13
