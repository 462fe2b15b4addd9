"""NumPy's files, mapped into memory from any thread."""

import threading
from pathlib import Path
from typing import Literal

import numpy as np

_PARSING = threading.Lock()  # NumPy reads a header with `ast`, which Python 3.11 cannot run in two threads at once


def map_array(path: Path, mode: Literal["r", "c"] = "r") -> np.ndarray:
    """The array of a `.npy` file: read-only, or copied as it is written to."""
    with _PARSING:
        return np.load(path, mode)
