"""How a new isoform stands to the known ones. Exons are arrays (exon, 2), from left to right."""

import hashlib

import numpy as np


def introns(exons: np.ndarray) -> list[tuple[int, int]]:
    return list(zip(exons[:-1, 1].tolist(), exons[1:, 0].tolist(), strict=True))


def shared_bases(exons: np.ndarray, others: np.ndarray) -> int:
    return int(
        (np.minimum(exons[:, None, 1], others[:, 1]) - np.maximum(exons[:, None, 0], others[:, 0])).clip(0).sum()
    )


def likeness(exons: np.ndarray, others: np.ndarray) -> tuple[int, float]:
    """Greater for a nearer transcript: by introns in common less those that are not, then by overlap."""
    own = set(introns(exons))
    theirs = set(introns(others))
    shared = shared_bases(exons, others)
    return 2 * len(own & theirs) - len(own ^ theirs), shared / (np.diff(exons).sum() + np.diff(others).sum() - shared)


def stable_id(contig: str, strand: int, exons: np.ndarray) -> str:
    """The same for the same intron chain in any study."""
    return hashlib.sha256(repr((contig, strand, introns(exons) or exons.tolist())).encode()).hexdigest()[:12]


def differences(exons: np.ndarray, known: np.ndarray, strand: int) -> str:
    own, theirs, kinds = introns(exons), introns(known), []

    def within(inner: np.ndarray | list, outer: np.ndarray | list) -> bool:
        return any(low <= start and end <= high for start, end in inner for low, high in outer)

    for kind, found in [
        ("skipped exon", within(known[1:-1], own)),
        ("extra exon", within(exons[1:-1], theirs)),
        ("retained intron", within(theirs, exons)),
        ("extra intron", within(own, known)),
    ]:
        kinds += [kind] * found
    for side, name in enumerate(["donor", "acceptor"][:: strand or 1]):
        # The same exon, cut at another site.
        mine, others = (exons[:-1], known[:-1]) if side == 0 else (exons[1:], known[1:])
        fresh = mine[~np.isin(mine[:, 1 - side], others[:, 1 - side])]
        lost = others[~np.isin(others[:, 1 - side], mine[:, 1 - side])]
        fixed = [intron[1 - side] for intron in own if intron[side] in fresh[:, 1 - side]]
        kinds += [f"other {name} site"] * bool(
            shared_bases(fresh, lost) and any(intron[1 - side] in fixed for intron in theirs)
        )
    for at, name in zip((0, -1), ["start", "end"][:: strand or 1], strict=True):
        kinds += [f"other {name}"] * (not shared_bases(exons[[at]], known[[at]]))
    return ", ".join(kinds) or "other splicing"
