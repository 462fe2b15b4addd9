"""The calibration and power of compare. SIM is a simulated study on which `abundance.py default` has run."""

from pathlib import Path

import numpy as np
import pandas as pd
from common import DATA, dispatch, peer, score, show, truth
from scipy.stats import mannwhitneyu

from inference.changes.censored_gene import Bounds, estimate_paper
from inference.compare import compare

MOCKS = 16


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", index_col=0, dtype={0: str})


def _calls(qvalue: pd.Series, changed: pd.Series) -> dict:
    ranked = changed[qvalue.dropna().sort_values(kind="stable").index]
    called = changed[qvalue.index[qvalue < 0.05]]
    return {
        "true": called.sum(),
        "false": (~called).sum(),
        "true at a real 5%": ranked.cumsum()[ranked.expanding().mean() >= 0.95].max(),
    }


def _changed(sim: Path, fold: float) -> dict[str, pd.Series]:
    true = truth(sim)
    means = true[["mean_control", "mean_treated"]]
    shares = score.shares(means, true.gene_id)
    levels = {"transcripts": means, "genes": means.groupby(true.gene_id).sum(), "usage": shares / (1 - shares + 1e-9)}
    return {
        name: np.log((level.mean_treated + 1e-12) / (level.mean_control + 1e-12)).abs() > np.log(fold) + 1e-3
        for name, level in levels.items()
    }


def simulated(*sims: Path) -> None:
    """SIM...: calls at q < 0.05 in each table, and from the count table, which has no measurement error."""
    rows = {}
    for sim in sims:
        for fold in (1, 2):
            result = compare(sim / "isopyro/default", fold=fold)
            rows |= {
                (name, fold, sim.name): _calls(result.tables[name].qvalue, changed)
                for name, changed in _changed(sim, fold).items()
            }
        counts = _read(sim / "isopyro/default/counts.tsv").assign(gene_id=truth(sim).gene_id)
        rows["from counts", 1, sim.name] = _calls(
            compare(counts=counts, samples=sim / "samples.tsv").transcripts.qvalue, _changed(sim, 1)["transcripts"]
        )
        if (path := sim / "peers/edger.tsv").exists():
            rows["Salmon and edgeR", 1, sim.name] = _calls(_read(path).qvalue, _changed(sim, 1)["transcripts"])
    show(dict(sorted(rows.items())))


def usage(sim: Path) -> None:
    """SIM: genes whose usage switches, beside diffSpliceDGE and DRIMSeq on Salmon's counts."""
    gene = truth(sim).gene_id
    sheet = pd.read_csv(sim / "samples.tsv", sep="\t")
    counts = pd.DataFrame(
        {name: _read(sim / "peers/salmon" / name / "quant.sf").NumReads for name in sheet["sample"]}
    ).assign(gene_id=gene)
    found = {method: peer(method, counts, sheet).qvalue for method in ("diffsplice", "drimseq")}
    found["isopyro"] = compare(sim / "isopyro/default").usage.groupby("gene_id").gene_qvalue.min()
    show({name: _calls(qvalue, _changed(sim, 1)["usage"].groupby(gene).any()) for name, qvalue in found.items()})


def exported(sim: Path) -> None:
    """A --null SIM: edgeR's false calls on our counts and on Salmon's."""
    gene = truth(sim).gene_id
    sheet = pd.read_csv(sim / "samples.tsv", sep="\t")
    salmon = pd.DataFrame(
        {name: _read(sim / "peers/salmon-bias" / name / "quant.sf").NumReads for name in sheet["sample"]}
    )
    found = {
        "our genes": peer("edger", _read(sim / "isopyro/default/gene_counts.tsv"), sheet),
        "Salmon's genes": peer("edger", salmon.groupby(gene).sum(), sheet),
    }
    found["our folders"] = peer(
        "folders", salmon, sheet.assign(folder=[sim / "isopyro/default/salmon" / name for name in sheet["sample"]])
    )
    show(
        {
            name: {"calls": (qvalues.qvalue < 0.05).sum()}
            for name, qvalues in (found | {"Salmon's folders": _read(sim / "peers/edger.tsv")}).items()
        }
    )


def _mocks(sheet: pd.DataFrame, size: int) -> list[pd.DataFrame]:
    groups = [members for _, members in sheet.groupby("condition")][::-1]
    return [
        groups[run % len(groups)].sample(2 * size, random_state=100 + run).assign(condition=["a", "b"] * size)
        for run in range(MOCKS)
    ]


def yeast() -> None:
    """Mock and real groups of yeast replicates, beside edgeR."""
    counts = _read(DATA / "counts_yeast48/counts.tsv.gz")
    sheet = pd.read_csv(DATA / "counts_yeast48/samples.tsv", sep="\t")
    rows = {}
    good = sheet[sheet.flagged_bad == 0]
    for size in (3, 6, 12):
        real = [good.groupby("condition").sample(size, random_state=100 + run) for run in range(4)]
        for kind, runs in [("mock", _mocks(good, size)), ("mock, with bad", _mocks(sheet, size)), ("real", real)]:
            theirs = peer("edger", counts, pd.concat([mock.assign(run=run) for run, mock in enumerate(runs)]))
            found = {"edgeR": (theirs.qvalue < 0.05).groupby(theirs.run).sum()}
            found["isopyro"] = pd.Series(
                [(compare(counts=counts, samples=mock).genes.qvalue < 0.05).sum() for mock in runs]
            )
            rows |= {
                (kind, size, name): {"with any call": (counted > 0).sum(), "mean calls": counted.mean()}
                for name, counted in found.items()
            }
    show(rows)


def shallow() -> None:
    """Mock groups of yeast replicates, one of them thinned to a tenth of its reads, beside edgeR."""
    counts = _read(DATA / "counts_yeast48/counts.tsv.gz")
    sheet = pd.read_csv(DATA / "counts_yeast48/samples.tsv", sep="\t").query("flagged_bad == 0")
    rng = np.random.default_rng(0)
    rows = {}
    for size in (3, 6, 12):
        found: dict[str, list[int]] = {"edgeR": [], "isopyro": []}
        for mock in _mocks(sheet, size):
            thinned = counts[mock["sample"]].copy()
            thinned[:] = rng.binomial(thinned, np.where(mock.condition == "b", 0.1, 1))
            found["edgeR"].append((peer("edger", thinned, mock.assign(run=0)).qvalue < 0.05).sum())
            found["isopyro"].append((compare(counts=thinned, samples=mock).genes.qvalue < 0.05).sum())
        rows |= {
            (size, name): {"with any call": np.count_nonzero(calls), "mean calls": np.mean(calls)}
            for name, calls in found.items()
        }
    show(rows)


def geuvadis() -> None:
    """Usage in mock groups of people, beside diffSpliceDGE."""
    counts = _read(DATA / "transcripts_geuvadis/counts.tsv.gz")
    sheet = pd.read_csv(DATA / "transcripts_geuvadis/samples.tsv", sep="\t")
    rows = {}
    for size in (3, 6, 12):
        runs = _mocks(sheet, size)
        theirs = peer("diffsplice", counts, pd.concat([mock.assign(run=run) for run, mock in enumerate(runs)]))
        found = {"diffSpliceDGE": (theirs.qvalue < 0.05).groupby(theirs.run).sum()}
        found["isopyro"] = pd.Series(
            [compare(counts=counts, samples=mock).usage.query("gene_qvalue < 0.05").gene_id.nunique() for mock in runs]
        )
        rows |= {
            (size, name): {"with any call": (counted > 0).sum(), "mean calls": counted.mean()}
            for name, counted in found.items()
        }
    show(rows)


def taqman() -> None:
    """SEQC's A against B: the AUC for genes whose qPCR ratio is over 4, against those under 1.15."""
    folder = DATA / "seqc_taqman"
    counts = _read(folder / "counts.tsv.gz")
    sheet = pd.read_csv(folder / "samples.tsv", sep="\t")
    pcr = _read(folder / "taqman.tsv.gz")
    counts = counts[counts.index.notna()].filter(regex="^[AB]_")
    sheet = sheet[sheet.condition.isin(["A", "B"])]
    ratio = (
        np.log2(pcr.filter(regex=r"^A\d_value").mean(axis=1) / pcr.filter(regex=r"^B\d_value").mean(axis=1))
        .groupby(level=0)
        .mean()
        .abs()
    )
    ranks = {method: -peer(method, counts, sheet).pvalue for method in ("edger", "deseq2")}
    ours = compare(counts=counts, samples=sheet).genes
    ranks["isopyro"] = -pd.Series(np.arange(len(ours)), ours.index)
    groups = [ratio.index[kept].intersection(counts.index) for kept in (ratio > 2, ratio < 0.2)]
    show(
        {
            name: {
                "AUC": mannwhitneyu(*(rank.reindex(ids).fillna(-np.inf) for ids in groups)).statistic
                / len(groups[0])
                / len(groups[1])
            }
            for name, rank in ranks.items()
        }
    )


def contaminated() -> None:
    """The censored paper's one-isoform simulation, 200 times: the median absolute error under each pair of bounds."""
    rng = np.random.default_rng(0)
    true = np.array([-74, 0.1, 199.29, -183.30])
    errors = {}
    for _ in range(200):
        group = np.repeat([0, 1], 100)
        total = rng.normal(4.5e9, 1e9, 200).clip(1e8)
        lengths = rng.poisson([5, 394, 86, 3, 322, 219, 581], (200, 7)).clip(1)
        gc = rng.uniform(0.4746, 0.6286, (200, 7))
        counts = rng.poisson(
            total[:, None] * lengths * np.exp(true[0] + true[1] * group[:, None] + true[2] * gc + true[3] * gc**2)
        )
        counts = (
            counts + (counts > 5000) * rng.poisson(250, counts.shape) - (counts < 15) * rng.poisson(4, counts.shape)
        ).clip(0)
        for name, bounds in {"exact": (15, 5000), "more": (18, 4400), "few": (8, 5670), "none": (0, np.inf)}.items():
            errors.setdefault(name, []).append(
                (
                    estimate_paper(counts, lengths[..., None], total, gc, group, Bounds(*bounds, False)).estimate - true
                ).abs()
            )
    show({name: pd.DataFrame(error).median() for name, error in errors.items()})


if __name__ == "__main__":
    dispatch(simulated, usage, exported, yeast, shallow, geuvadis, taqman, contaminated)
