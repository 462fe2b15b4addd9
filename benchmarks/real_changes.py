"""compare beside edgeR and limma, on changes that are planted in real replicates or are known to be there."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from common import DATA, dispatch, peer, show

from inference.compare import compare

planted = import_module("planted")
REPEATS = 6


def _table(name: str, within: str | None = None) -> pd.DataFrame:
    return planted.read(DATA / name / "counts.tsv.gz", DATA / name / "samples.tsv", within)


def _means(scores: dict, columns: list[str]) -> None:
    show(pd.DataFrame(scores).T.groupby(level=[0, 1], sort=False).mean()[columns].T.to_dict())


def intervals() -> None:
    """The coverage of planted effects, and how often rows are true at each stated probability."""
    scores, stated = {}, []
    for size, changed in [(3, 0.01), (3, 0.1), (6, 0.01), (6, 0.1), (20, 0.01), (20, 0.1)]:
        for run in range(REPEATS):
            counts, sheet, truth = planted.plant(_table("counts_hapmap"), size, changed, seed=[7, size, run])
            genes = compare(counts=counts, samples=sheet).genes
            scores[size, changed, run] = planted.score(truth, genes)
            stated.append(truth.join(genes.probability).assign(part=changed))
    _means(scores, ["coverage", "called_coverage", "false_share", "power"])
    rows = pd.concat(stated)
    bins = pd.cut(rows.probability, [0.1, 0.3, 0.5, 0.75, 0.9, 1])
    print(
        rows.groupby(["part", bins]).agg(
            stated=("probability", "mean"), true=("changed", "mean"), rows=("part", "size")
        )
    )


def sexes() -> None:
    """Men against women, 3 v 3 in 20 splits: male-specific and autosomal calls."""
    counts, folder = _table("counts_hapmap"), DATA / "counts_hapmap"
    sheet, genes = (
        pd.read_csv(folder / "samples.tsv", sep="\t"),
        pd.read_csv(folder / "sex_genes.tsv", sep="\t", index_col=0),
    )
    runs = [sheet.groupby("condition").sample(3, random_state=100 + run) for run in range(20)]
    found = {
        "isopyro": pd.concat(compare(counts=counts, samples=each).genes.qvalue for each in runs),
        "edgeR": peer("edger", counts, pd.concat(each.assign(run=run) for run, each in enumerate(runs))).qvalue,
    }
    calls = {name: qvalue.index[qvalue < 0.05] for name, qvalue in found.items()}
    male = genes.index[genes.male_specific]
    show(
        {
            name: {"male": ids.isin(male).sum(), "autosomal": (~ids.isin(genes.index)).sum()}
            for name, ids in calls.items()
        }
    )


def strains() -> None:
    """Two real strains of mice: calls, and the share of them whose sign the other mice confirm."""
    counts, sheet = _table("counts_bottomly"), pd.read_csv(DATA / "counts_bottomly/samples.tsv", sep="\t")
    scores = {}
    for size, run in ((size, run) for size in (3, 5) for run in range(REPEATS)):
        chosen = sheet.groupby("condition").sample(size, random_state=100 + run)
        ours, rest = compare(counts=counts, samples=chosen).genes, sheet.drop(chosen.index)
        later = compare(
            counts=counts, samples=rest, model="treat", contrast=["condition", *chosen.condition.unique()[::-1]]
        )
        agrees = ours.log2_fold_change * later.genes.log2_fold_change > 0
        for name, qvalue in [("isopyro", ours.qvalue), ("edgeR", peer("edger", counts, chosen).qvalue)]:
            scores[size, name, run] = {
                "calls": (qvalue < 0.05).sum(),
                "confirmed": agrees[qvalue.index[qvalue < 0.05]].mean(),
            }
    _means(scores, ["calls", "confirmed"])


def switches() -> None:
    """Isoforms of people that are swapped or thinned, and mocks of 3 v 3."""
    table, scores = _table("transcripts_geuvadis"), {}
    for switch, size in [("swap", 3), ("swap", 6), ("swap", 12), ("thin", 3), ("thin", 6), ("thin", 12)]:
        for run in range(REPEATS):
            counts, sheet, truth = planted.plant(table, size, 0.1, seed=[8, size, run], rows=0, switch=switch)
            result = compare(counts=counts, samples=sheet)
            scores[f"{switch} {size}", "transcripts", run] = planted.score(truth, result.transcripts)
            scores[f"{switch} {size}", "usage", run] = planted.score(truth, result.usage, by_gene=True)
    _means(scores, ["false_share", "power", "false", "calls"])
    mocks = {}
    for run in range(20):
        counts, sheet, _ = planted.plant(table, 3, 0, seed=[9, run], rows=0)
        result = compare(counts=counts, samples=sheet)
        least = result.transcripts.qvalue.min(), result.genes.qvalue.min(), result.usage.gene_qvalue.min()
        mocks[run] = dict(zip(["transcripts", "genes", "usage"], np.less(least, 0.05), strict=True))
    show({"mocks of 20 with any call": pd.DataFrame(mocks).sum(axis=1)})


def _cross(**names: int) -> pd.DataFrame:
    sheet = pd.MultiIndex.from_product(map(range, names.values()), names=list(names)).to_frame(index=False)
    return sheet.assign(**{name: name[0] + sheet[name].astype("str") for name in names})


def _interaction(rng: np.random.Generator, rows: int) -> tuple:
    """A fifth of the genes have each main effect."""
    sheet = _cross(genotype=2, treatment=2, replicate=4)
    one, other = (sheet.genotype == "g1").to_numpy(float), (sheet.treatment == "t1").to_numpy(float)
    background = sum(np.outer(rng.normal(0, 1, rows) * (rng.random(rows) < 0.2), each) for each in (one, other))
    return sheet, background, one * other, "~ genotype * treatment"


def _transient(rng: np.random.Generator, rows: int) -> tuple:
    sheet = _cross(time=6, replicate=3)
    time = sheet["time"] = sheet.time.str[1:].astype(int).map(dict(enumerate([0, 2, 4, 6, 8, 10]))).to_numpy()
    return sheet, 0, np.exp(-(((time - rng.uniform(3, 7, (rows, 1))) / 2) ** 2) / 2), "~ bs(time, df=3)"


def _repeated(rng: np.random.Generator, rows: int) -> tuple:
    """Genes differ in how much a subject's samples agree."""
    sheet = _cross(arm=2, number=6, visit=3)
    sheet["subject"] = sheet.arm + sheet.number
    by_subject = rng.normal(0, rng.gamma(2, 0.2, (rows, 1)), (rows, 12))[:, pd.factorize(sheet.subject)[0]]
    return sheet, by_subject, (sheet.arm == "a1").to_numpy(float), "~ visit + arm + (1 | subject)"


def _diverging(rng: np.random.Generator, rows: int) -> tuple:
    sheet, by_subject, arm, _ = _repeated(rng, rows)
    return sheet, by_subject, arm * sheet.visit.str[1:].astype(int).to_numpy() / 2, "~ arm * visit + (1 | subject)"


def designs() -> None:
    """Interactions, transient responses and repeated measures, thinned into people's counts, beside the peers."""
    table, scores = _table("counts_hapmap"), {}
    makers: list[Callable[..., Any]] = [_interaction, _transient, _repeated, _diverging]
    for make, run in ((make, run) for make in makers for run in range(3)):
        rng = np.random.default_rng([10, run])
        counts = table[table.mean(axis=1) >= 1].sample(4000, random_state=rng)
        sheet, background, pattern, design = make(rng, len(counts))
        sheet["sample"] = rng.choice(table.columns, len(sheet), replace=False)
        effect = (0.5 + rng.exponential(0.7, len(counts))) * rng.choice([-1, 1], len(counts))
        effect *= rng.random(len(counts)) < 0.1
        shift = background + effect[:, None] * pattern
        counts = counts[sheet["sample"]].copy()
        counts[:] = rng.binomial(counts, 2 ** (shift - shift.max(axis=1, keepdims=True)))
        truth = pd.DataFrame({"changed": effect != 0, "log2_effect": effect}, counts.index)
        found = {"isopyro": compare(counts=counts, samples=sheet, design=design).genes}
        for method in ["voom_subjects"] if "|" in design else ["edger_term", "voom_term"]:
            found[method] = peer(method, counts, sheet.assign(design=design))
        scores |= {(make.__name__[1:], name, run): planted.score(truth, rows) for name, rows in found.items()}
    _means(scores, ["false_share", "power"])


if __name__ == "__main__":
    dispatch(intervals, sexes, strains, switches, designs)
