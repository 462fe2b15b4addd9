"""Sample folders in Salmon's layout, which tximport, pytximport and edgeR's catchSalmon read."""

import gzip
import json
from pathlib import Path
from urllib.parse import quote

import deflate
import numpy as np
import pandas as pd

from data.errors import InputError
from data.tables.writing import write_table

DRAWS, FACTS = "aux_info/bootstrap/bootstraps.gz", "aux_info/meta_info.json"
QUANTITIES, PROGRAM = "quant.sf", "cmd_info.json"
FILES = (QUANTITIES, PROGRAM, FACTS, DRAWS)
_LEADING_BITS = np.uint32(0xFFFF_C000)  # of a float32: three digits, after which the rest compresses to nothing


def folder_name(sample: str) -> str:
    """The name itself, with %XX for any character that a path would take for something else."""
    name = quote(sample, safe=" +,=@()")
    return "%2E" + name[1:] if name.startswith(".") else name


def write_sample(folder: Path, quantities: pd.DataFrame, draws: np.ndarray) -> None:
    """`quantities` has the columns of quant.sf, and `draws` (transcript, draw) are counts."""
    (folder / DRAWS).parent.mkdir(parents=True)
    write_table(folder / QUANTITIES, quantities)
    (folder / PROGRAM).write_text(json.dumps({"program": "isopyro", "pooled": False}))
    facts = {"num_valid_targets": len(draws), "num_bootstraps": draws.shape[1]}
    (folder / FACTS).write_text(json.dumps(facts | {"samp_type": "gibbs" if draws.size else "none"}))
    if draws.size:
        short = ((draws.astype(np.float32).view(np.uint32) + (~_LEADING_BITS >> 1)) & _LEADING_BITS).view(np.float32)
        (folder / DRAWS).write_bytes(deflate.gzip_compress(np.ascontiguousarray(short.T, "<f8").data, 1))


def read_draws(folder: Path, transcripts: int) -> np.ndarray | None:
    """A Salmon folder's Gibbs or bootstrap counts (draw, transcript), if it has any."""
    if not (folder / DRAWS).exists():
        return None
    try:
        draws = json.loads((folder / FACTS).read_text())["num_bootstraps"]
        content = gzip.decompress((folder / DRAWS).read_bytes())
        # Salmon wrote bootstraps as 32-bit integers until 0.8.
        return np.frombuffer(content, "<i4" if len(content) == 4 * draws * transcripts else "<f8").reshape(
            draws, transcripts
        )
    except (OSError, EOFError, ValueError, KeyError) as error:
        raise InputError(f"the draws in {folder} are truncated or do not match its quant.sf: {error}") from error
