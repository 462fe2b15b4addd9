"""fit and compare, with default options, on every public data set."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from common import DATA, dispatch, show

from inference.compare import compare
from inference.fit import fit

QUANTIFIERS = DATA / "quantifier_outputs"


def _sheet(name: str) -> Path:
    return DATA / name / "samples.tsv"


def _fits() -> Iterator[tuple[str, dict[str, Any]]]:
    for folder in sorted({bam.parent for bam in DATA.glob("*/*.bam")}):
        genome = next((path for path in folder.glob("genome*") if path.name.endswith((".fa", ".fa.gz"))), None)
        for sheet in sorted(folder.glob("samples*.tsv")):
            name = folder.name + sheet.stem.removeprefix("samples")
            yield name, {"samples": sheet, "annotation": folder / "annotation.gtf", "genome": genome}
    for name, annotation in [("exon_bins_rat", "flattened.gff.gz"), ("pasilla", "flattened_46_genes.gff")]:
        yield name, {"samples": _sheet(name), "annotation": DATA / name / annotation}
    airway = {"samples": _sheet("airway"), "annotation": DATA / "airway/annotation.gtf"}
    yield "airway, exon table", airway | {"exon_counts": QUANTIFIERS / "featurecounts/airway_exons.txt"}


def _tables() -> Iterator[tuple[str, dict[str, Any]]]:
    """Sets of one group are split in two, so they are mock comparisons."""

    def mock(name: str) -> pd.DataFrame:
        sheet = pd.read_csv(_sheet(name), sep="\t")
        return sheet[["sample"]].assign(condition=["ab"[at % 2] for at in range(len(sheet))])

    for name in ("counts_bottomly", "counts_hapmap", "counts_yeast48", "seqc_taqman"):
        yield name, {"samples": _sheet(name), "counts": DATA / name / "counts.tsv.gz"}
    for kind in ("gene", "transcript"):
        yield f"pasilla, {kind}s", {"samples": _sheet("pasilla"), "counts": DATA / f"pasilla/{kind}_counts.tsv.gz"}
    yield "airway, genes", {"samples": _sheet("airway"), "counts": QUANTIFIERS / "featurecounts/airway_genes.txt"}
    yield "sirv_illumina, Salmon", {"samples": _sheet("sirv_illumina"), "counts": QUANTIFIERS / "salmon_sirv"}
    name = "transcripts_geuvadis"
    yield f"{name}, mock", {"samples": mock(name), "counts": DATA / name / "counts.tsv.gz"}
    for program in ("salmon", "kallisto"):
        files = {"counts": QUANTIFIERS / program, "tx2gene": QUANTIFIERS / "tx2gene.csv.gz"}
        yield f"{program}, mock", {"samples": mock(QUANTIFIERS.name), **files}


def _compare(out: Path, **inputs: Any) -> dict[str, int]:
    result = compare(**inputs, out=out)
    print(out.name, *result.warnings, sep="\n  ", flush=True)
    return {name: (table.qvalue < 0.05).sum() for name, table in result.tables.items() if "qvalue" in table}


def every(out: Path) -> None:
    """OUT: each set's fragments on transcripts and its calls at q < 0.05. The warnings are printed on the way."""
    rows = {}
    for name, inputs in _fits():
        print(name, flush=True)
        fitted = fit(**inputs, out=out / name)
        rows[name] = {"fragments": fitted.unpooled.counts.sum().item()}
        if pd.read_csv(inputs["samples"], sep="\t").condition.nunique() > 1:
            rows[name] |= _compare(out / f"{name}, compared", fit=fitted)
    for name, inputs in _tables():
        rows[name] = _compare(out / name, **inputs)
    show(rows)


if __name__ == "__main__":
    dispatch(every)
