import os
from pathlib import Path

from inference.running.command import configure_process

os.environ["NUMBA_BOUNDSCHECK"] = "1"  # numba checks no bounds unless asked to
configure_process()

import pandas as pd  # noqa: E402
import pytest  # noqa: E402

from data.example import EXAMPLE  # noqa: E402
from inference.fit import fit  # noqa: E402


@pytest.fixture(scope="session")
def shared():
    """Public data, which is not part of the project."""
    folder = Path(os.environ.get("ISOPYRO_SHARED", Path(__file__).parents[1] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("needs the public data in ISOPYRO_SHARED")
    return folder


@pytest.fixture(scope="session")
def example_folder(tmp_path_factory):
    fit(example=True, out=(out := tmp_path_factory.mktemp("example")))
    return out


@pytest.fixture(scope="session")
def example(example_folder):
    from inference.fit import load

    return load(example_folder).load()


@pytest.fixture(scope="session")
def truth():
    return pd.read_csv(EXAMPLE / "truth.tsv", sep="\t", index_col=0)


@pytest.fixture
def double():
    import jax

    with jax.enable_x64(True):
        yield
