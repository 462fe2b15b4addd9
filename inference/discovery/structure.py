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
    chain = set(introns(exons))
    theirs = set(introns(others))
    shared = shared_bases(exons, others)
    return 2 * len(chain & theirs) - len(chain ^ theirs), shared / (
        np.diff(exons).sum() + np.diff(others).sum() - shared
    )


def transcript_id(contig: str, strand: int, exons: np.ndarray) -> str:
    """The same for the same intron chain in any study."""
    chain = repr((contig, strand, introns(exons) or exons.tolist()))
    return f"ISOPYRO.T{hashlib.sha256(chain.encode()).hexdigest()[:12]}"


def _within(inner: np.ndarray | list, outer: np.ndarray | list) -> bool:
    return any(low <= start and end <= high for start, end in inner for low, high in outer)


def _other_site(exons: np.ndarray, known: np.ndarray, side: int) -> bool:
    """Whether the same exon is cut at another site, on the left (0) or right (1) `side` of an intron."""
    mine, others = (exons[:-1], known[:-1]) if side == 0 else (exons[1:], known[1:])
    fresh = mine[~np.isin(mine[:, 1 - side], others[:, 1 - side])]
    lost = others[~np.isin(others[:, 1 - side], mine[:, 1 - side])]
    far_sites = {intron[1 - side] for intron in introns(exons) if intron[side] in fresh[:, 1 - side]}
    return shared_bases(fresh, lost) > 0 and any(intron[1 - side] in far_sites for intron in introns(known))


def differences(exons: np.ndarray, known: np.ndarray, strand: int) -> str:
    """In words."""
    kinds = {
        "skipped exon": _within(known[1:-1], introns(exons)),
        "extra exon": _within(exons[1:-1], introns(known)),
        "retained intron": _within(introns(known), exons),
        "extra intron": _within(introns(exons), known),
    }
    for side, name in enumerate(["donor", "acceptor"][:: strand or 1]):
        kinds[f"other {name} site"] = _other_site(exons, known, side)
    for at, name in zip((0, -1), ["start", "end"][:: strand or 1], strict=True):
        kinds[f"other {name}"] = not shared_bases(exons[[at]], known[[at]])
    return ", ".join(kind for kind, found in kinds.items() if found) or "other splicing"
