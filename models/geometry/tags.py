"""The weights W of 3' tags. A molecule gives one fragment, whatever its length, and nearly always close to its end.

Further in, fragments are stray ones, and as likely at one distance as at another. So isoforms that share their last
few hundred bases have the same weights, and nothing tells them apart.
"""

from typing import NamedTuple

import numpy as np

REACH = 1000  # bases from the 3' end, beyond which every fragment is stray


class Tags(NamedTuple):
    sense: float  # the probability that read 1 lies on the molecule's strand
    density: np.ndarray  # (REACH + 1,) by the bases that a fragment leaves on its 3' side


def weigh_tags(tags: Tags, distance: np.ndarray, sense: np.ndarray) -> np.ndarray:
    """The weight of each option, from its `distance` to the 3' end and its strand."""
    return (tags.density[distance.clip(0, REACH)] * (0.5 + sense * (tags.sense - 0.5))).astype(np.float32)
