"""The options that `plan` and `simulate` share."""

from pathlib import Path
from typing import Any

from inference.running.command import Parser

LAYOUTS = ("paired", "single", "long")
DEFAULT_FOLD, DEFAULT_CHANGED = 2.0, 0.1  # of the effects, where no pilot shows them
# The usual sd of log expression between replicates: rules of thumb, which a pilot should replace.
TYPICAL_SDS = {"cell-line": 0.1, "inbred": 0.2, "human": 0.4}
STUDY = """
fit: The pilot: what `fit` returned, or its folder.
counts: Or its counts, as for `compare`.
samples: Its sheet.
tx2gene: A table of each transcript's gene.
exclude: Samples of the pilot to leave out.
design: The pilot's formula.
contrast: A column, a level and its reference.
annotation: The isoforms, if there is no `fit`.
typical: With no pilot, the kind of study: `"cell-line"`, `"inbred"` or `"human"`.
replicates: Per group, or as `"CONTROLS:TREATED"`.
fragments: Per library, on transcripts. By default they are the pilot's, as are the next two lengths.
sequenced: Whether `fragments` are those sequenced, so that mapping and yield are allowed for.
read_length: In bases.
fragment_length: The mean, in bases.
layout: `"paired"`, `"single"` or `"long"`.
effect: The fold of the genes that change. By default effects are the pilot's, or twofold.
changed: The proportion of genes that change. By default it is the pilot's, or 0.1.
"""


def add_study_options(parser: Parser, many: Any) -> None:
    """`many` is the `nargs` of the options that describe a design."""
    add = parser.add_argument_group("the pilot, if there is one").add_argument
    add("--fit", type=Path, metavar="DIR", help="from inference.fit")
    add("--counts", type=Path, nargs="*", metavar="PATH", help="as for inference.compare")
    add("--samples", type=Path, metavar="SHEET")
    add("--tx2gene", type=Path, metavar="TABLE")
    add("--exclude", nargs="+", metavar="SAMPLE")
    add("--design", metavar="FORMULA", help="of the pilot (default: '~ condition')")
    add("--contrast", nargs="+", metavar="NAME")
    add("--annotation", type=Path, metavar="GTF", help="the isoforms, if there is no --fit")
    add("--typical", choices=list(TYPICAL_SDS), help="the kind of study, with no pilot (default: human)")
    add = parser.add_argument_group("the design").add_argument
    add("--replicates", nargs=many, metavar="N", help="per group, or CONTROLS:TREATED")
    add("--fragments", type=float, nargs=many, metavar="N", help="per library, on transcripts (default: the pilot's)")
    add("--sequenced", action="store_true", help="--fragments are those sequenced: allow for mapping and yield")
    add("--read-length", type=int, nargs=many, metavar="N", help="default: the pilot's")
    add("--fragment-length", type=float, nargs=many, metavar="N", help="mean (default: the pilot's)")
    add("--layout", choices=LAYOUTS)
    add(
        "--effect",
        type=float,
        metavar="FOLD",
        help=f"of the genes that change (default: the pilot's, or {DEFAULT_FOLD:g})",
    )
    add("--changed", type=float, metavar="SHARE", help=f"of the genes (default: the pilot's, or {DEFAULT_CHANGED})")
