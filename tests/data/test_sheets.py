"""A sheet, however it was saved or typed, gives the clean one's samples."""

import pandas as pd
import pytest

from data.errors import InputError
from data.tables.sheet import files, read_sheet

CLEAN = pd.DataFrame(
    {"sample": ["c1", "c2", "té1"], "condition": ["no drug", "no drug", "drug"], "age": ["3", "4", "5"]}
)
TEXT = CLEAN.to_csv(sep="\t", index=False)
FORMS = {
    "title": "My study, second try\nExported: 2026\n\n" + TEXT + "\nAll were kept at 37 degrees.\n",
    "excel": "\ufeffsep=;\r\n" + TEXT.replace("\t", ";").replace("\n", ";;\r\n") + ";;;;\r\n",
    "old mac": TEXT.replace("\n", "\r"),
    "header": TEXT.replace("sample\tcondition", "#SampleID\tCondition"),
    "spaces": TEXT.replace("\t", ", "),
    "lined up": "sample   condition  age\nc1       no drug    3\nc2\t\tno drug\t4\nté1      drug       5\n",
    "markdown": "```\n| sample | condition | age |\n|-|:-|-:|\n|c1|no drug|3|\n|c2|no drug|4|\n|té1|drug|5|\n```\n",
    "write.csv": '"","condition","age"\n"c1","no drug",3\n"c2","no drug",4\n"té1","drug",5\n',
    "write.table": '"condition" "age"\n"c1" "no drug" 3\n"c2" "no drug" 4\n"té1" "drug" 5\n',
    "numbered": '"sample" "condition" "age"\n"1" "c1" "no drug" 3\n"2" "c2" "no drug" 4\n"3" "té1" "drug" 5\n',
    "pandas": CLEAN.to_csv(),
    "commented out": TEXT + "# t2\tdrug\t6\n#t3\tdrug\t7\n#remark\n",
    "remarks": "#sample\tcondition\tage\tbam\n" + TEXT.replace("\t4", "\t4 # or so") + "#2024-03-01\tredone\n",
    "notes": TEXT.replace("age\n", "age\t\n").replace("\t4", "\t4\tlow RIN"),
    "accessions": '"sample" "condition" "age"\n"S1" "c1" "no drug" 3\n"S2" "c2" "no drug" 4\n"S3" "té1" "drug" 5\n',
    "units and totals": TEXT.replace("age\n", "age\n\t\t(years)\n") + "Total\t\t12\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_text(form, tmp_path):
    (tmp_path / "s.txt").write_bytes(FORMS[form].encode())
    pd.testing.assert_frame_equal(read_sheet(tmp_path / "s.txt"), CLEAN)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_encodings(encoding, tmp_path):
    (tmp_path / "s.txt").write_bytes(TEXT.encode(encoding))
    pd.testing.assert_frame_equal(read_sheet(tmp_path / "s.txt"), CLEAN)


def test_a_workbook_with_notes_a_title_and_merged_cells(tmp_path):
    with pd.ExcelWriter(tmp_path / "s.xlsx") as book:
        pd.DataFrame({"notes": list("abcdefgh")}).to_excel(book, sheet_name="About")
        CLEAN.astype({"age": float}).to_excel(book, sheet_name="Samples", index=False, startrow=2, startcol=1)
        book.sheets["Samples"]["A1"] = "My study"
        book.sheets["Samples"].merge_cells("C4:C5")
    pd.testing.assert_frame_equal(read_sheet(tmp_path / "s.xlsx"), CLEAN)


def test_a_hash_may_be_part_of_a_name(tmp_path):
    (tmp_path / "s.tsv").write_text("sample\tcondition\tnote\n#1\ta\t\n#2\ta\tok\n# #3\tb\t\n#4\tb\n")
    assert list(read_sheet(tmp_path / "s.tsv")["sample"]) == ["#1", "#2", "#4"]
    (tmp_path / "s.tsv").write_text("sample\tcondition\n1\ta\n#2\ta\n3\tb\n")
    assert list(read_sheet(tmp_path / "s.tsv")["sample"]) == ["1", "3"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('sample,condition\na,"x\nb,y\n', "quote that is never closed"),
        ('sample,condition,note\na,x,"\nb,y,"\n', "takes in the next row"),
        ("sample,dose,condition\na,5,x\nb,1,000,y\n", "more cells than the header"),
        ("animal,condition\na,x\n", "called sample; it has animal, condition"),
    ],
)
def test_faults_are_named(text, cause, tmp_path):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_sheet(tmp_path / "s.csv")


def test_a_group_may_be_called_total_and_a_thousand_be_written_with_a_point(tmp_path):
    (tmp_path / "s.csv").write_text("sample;fraction;dose\n1;bound;500\n2;total;1.000\n")
    assert read_sheet(tmp_path / "s.csv").to_numpy().tolist() == [["1", "bound", "500"], ["2", "total", "1000"]]


def test_one_file_cannot_be_two_samples_by_any_path(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "a.txt")
    runs = read_sheet(pd.DataFrame({"sample": ["a", "b"], "exon_counts": [tmp_path / "a.txt", tmp_path / "link"]}))
    with pytest.raises(InputError, match="a and b have the same file"):
        files(runs, "exon_counts")
