"""Which of a table's columns, or of some files, belong to each sample. Either kind is an entry, and has a label."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from urllib.parse import unquote

import pandas as pd

from data.errors import InputError, first_few
from data.tables.sheet import FILES

_FIXED_FILES = r"(quant(\.genes)?\.sf|abundance\.tsv)(\.gz)?"  # whose folder is named after the sample
_ENDINGS = (
    r"([._]?(Aligned(\.sortedByCoord)?\.out|ReadsPerGene\.out|accepted_hits)|\.(markdup|sorted|bam|sam|cram|txt|tsv|"
    r"csv|tab|sf|gz|fq|fastq|counts?|dexseq|htseq|isoforms|genes|results|quant))+$"
)
_ILLUMINA = r"_(S\d+(_L\d{3})?|L\d{3})(_R[12])?(_001)?$"  # what the sequencer adds to a sample's name
Key = tuple[str, ...]


def _components(label: str) -> Key:
    *folders, last = re.split(r"[/\\]+", label.rstrip("/\\"))
    return tuple(folders) if folders and re.fullmatch(_FIXED_FILES, last) else (*folders, last)


def _stems(label: str) -> Key:
    *folders, last = _components(label)
    return tuple(filter(None, (*folders, re.sub(_ENDINGS, "", last)))) or (label,)


def stem(label: str) -> str:
    """A sample's name, from the path of its file or from a column that a program named after one."""
    return _stems(label)[-1]


def _loosely(name: str) -> str:
    """Without regard to letter case, to the points and the X that R writes, or to the %XX of our own folders."""
    return re.sub(r"^x(?=[\d.])", "", re.sub(r"[\W_]", ".", unicodedata.normalize("NFKC", unquote(name)).lower()))


# Ways to spell a label as a sample's name, and to spell that name, the most exact first.
_EXACT: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (str, str),
    (lambda label: unquote(_components(label)[-1]), str),
]
_INEXACT: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (stem, str),
    (_loosely, _loosely),
    (lambda label: _loosely(stem(label)), lambda name: _loosely(stem(name))),
    (lambda label: _loosely(re.sub(_ILLUMINA, "", stem(label))), _loosely),
    (lambda label: ("", *_components(label))[-2], str),  # the folder that a file is in
]


def sample_spotter(runs: pd.DataFrame) -> Callable[[str], bool]:
    """A quick test of whether a label could be one of these samples'."""
    names = runs[runs.columns.intersection(["sample", *FILES])].to_numpy().ravel()
    known = {_loosely(stem(name)) for name in names if name}
    return lambda label: bool(label) and _loosely(stem(label)) in known


class _Entries:
    """The labels, indexed under each spelling."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.index: defaultdict[tuple[object, object], list[int]] = defaultdict(list)
        for entry, label in enumerate(labels):
            for spelling in _EXACT + _INEXACT:
                self.index[spelling, spelling[0](label)].append(entry)
            for split in (_components, _stems):
                for start in range(len(parts := split(label))):
                    self.index[split, parts[start:]].append(entry)

    def named(self, sample: str, spellings: list[tuple[Callable[[str], str], Callable[[str], str]]]) -> list[int]:
        """Those that the first spelling to match any matches."""
        return next(filter(None, (self.index.get((spelling, spelling[1](sample))) for spelling in spellings)), [])

    def of_file(self, file: str, split: Callable[[str], Key]) -> int | None:
        """The one whose path ends most like this one, if no other ends as like it."""
        parts = split(file)
        found = next(filter(None, (self.index.get((split, parts[start:])) for start in range(len(parts)))), [])
        return found[0] if len(found) == 1 else None


def _of_sample(entries: _Entries, sample: str, listed: list[list[str]], source: str) -> list[int]:
    """`listed` has the sample's runs as each column of the sheet names them. An entry for each run comes first."""

    def by_files(split: Callable[[str], Key], least: int = 1) -> list[int]:
        found = ([entries.of_file(file, split) for file in spelt] for spelt in listed if len(spelt) >= least)
        return next(
            ([at for at in dict.fromkeys(places) if at is not None] for places in found if None not in places), []
        )

    found = by_files(_components, 2) or by_files(_stems, 2) or _one(entries.named(sample, _EXACT))
    if found := found or by_files(_components):
        return found
    found = _one(entries.named(sample, _INEXACT)) or by_files(_stems)
    for spelt in (spelt for spelt in listed if sample not in spelt):
        matched = {file: entries.of_file(file, _stems) for file in spelt}
        if None in matched.values() and any(at is not None and [at] == (found or [at]) for at in matched.values()):
            lacking = first_few(file for file, at in matched.items() if at is None)
            raise InputError(f"{source} has an entry for one run of the sample {sample}, but none for {lacking}")
    return found


def _one(entries: list[int]) -> list[int]:
    return entries if len(entries) == 1 else []


def _patterns(names: list[list[str]], labels: Sequence[str]) -> Iterator[list[list[int]]]:
    """Each way in which the labels are all the `names` (sample, run), with the same text before and after."""
    spelled = Counter(map(_loosely, labels))
    entry = {label: at for at, label in enumerate(map(_loosely, labels)) if spelled[label] == 1}
    for label in entry:
        for found in re.finditer(rf"(?<![^.]){re.escape(_loosely(names[0][0]))}(?![^.])", label):
            wanted = [
                [label[: found.start()] + _loosely(name) + label[found.end() :] for name in spelling]
                for spelling in names
            ]
            if len(entry.keys() & chain(*wanted)) == sum(map(len, wanted)):
                yield [[entry[run] for run in spelling] for spelling in wanted]


def _runs_by_sample(runs: pd.DataFrame) -> dict[str, list[list[str]]]:
    """For each sample, the names that its runs may go by: a list for each way of naming them."""
    names = runs.filter([*FILES, "fastq_1"])
    if "run" in runs and runs.run.is_unique and not runs.run.str.isdigit().any():  # accessions
        names = names.assign(run=runs.run)
    for column in runs.columns.intersection(["run", "lane"]):
        names = names.assign(**{f"with_{column}": runs["sample"] + "_" + runs[column]})
    # R tells columns of one name apart as x, x.1, x.2 and so on.
    number = runs.groupby("sample").cumcount()
    numbered = runs["sample"].mask(number > 0, runs["sample"] + "." + number.astype("str"))
    if not numbered[number > 0].isin(runs["sample"]).any():
        names = names.assign(numbered=numbered.where(runs["sample"].duplicated(keep=False), ""))
    return {
        str(sample): [list(values.unique()) for _, values in of_sample.items() if (values != "").all()]
        for sample, of_sample in names.groupby(runs["sample"], sort=False)
    }


def match_runs(runs: pd.DataFrame, labels: Sequence[str], source: str) -> list[list[int]]:
    """For each sample of the sheet, its entries: one for each of its runs, or one for them all."""
    entries = _Entries(labels)
    listed = _runs_by_sample(runs)
    found = {sample: _of_sample(entries, sample, spelt, source) for sample, spelt in listed.items()}
    for sample, count in runs["sample"].value_counts().items():
        if not found[sample] and len(alike := entries.named(sample, _EXACT + _INEXACT)) == count:
            found[sample] = alike
    if lacking := [sample for sample, places in found.items() if not places]:
        by_run = [list(map(stem, spelt[0])) if spelt else [sample] for sample, spelt in listed.items()]
        patterns = list(_patterns(by_run, labels)) or list(_patterns([[sample] for sample in found], labels))
        if len(patterns) == 1:
            return patterns[0]
        rivals = [pattern[0][0] for pattern in patterns] or entries.named(lacking[0], _EXACT + _INEXACT)
        if rivals:
            sample = next(iter(found)) if patterns else lacking[0]
            raise InputError(
                f"{source} has more than one entry for the sample {sample}: {first_few(labels[at] for at in rivals)}. "
                f"If they are its runs, give each a row of the sheet"
            )
        taken = {at for places in found.values() for at in places}
        left = [label for at, label in enumerate(labels) if at not in taken]
        shown = f"its unmatched entries are {first_few(left)}" if left else f"it has only {first_few(labels)}"
        raise InputError(f"{source} has no entry for the sample {first_few(lacking)}; {shown}")
    owners: dict[int, str] = {}
    for sample, at in ((sample, at) for sample, places in found.items() for at in places):
        if owners.setdefault(at, sample) != sample:
            raise InputError(f"the samples {owners[at]} and {sample} match the same entry of {source}, {labels[at]}")
    return list(found.values())
