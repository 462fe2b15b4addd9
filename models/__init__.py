"""The methods, each a NumPyro function of one locus's or one row's arrays and of its hyperparameters.

| Module | Method | Used by |
|---|---|---|
| `abundance` | Isoform abundances, after PGseq | `fit`, `plan`, `simulate` |
| `sparsity` | Few isoforms among many candidates, after NSMAP | `discover` |
| `censored` | Censored regression of exon counts | `compare` |
| `expression` | Changes of expression: the default model, LNNMV, GaGa and MMDiff | `compare`, `plan`, `simulate` |

`arrays` says what a model is given, and `priors` names its hyperparameters.
"""

from importlib import import_module
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """So that `import models` is enough for `models.abundance.model`, and yet loads no JAX."""
    if name not in ("abundance", "sparsity", "censored", "expression", "arrays", "priors"):
        raise AttributeError(f"module 'models' has no attribute {name!r}")
    return import_module(f"models.{name}")
