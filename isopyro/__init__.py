"""RNA-seq isoforms with honest uncertainty. Each name is imported when it is first used."""

from importlib import import_module
from pathlib import Path
from runpy import run_path
from typing import TYPE_CHECKING, Any

# Found by its path, since `inference` may itself be hidden.
_shadowing = run_path(str(Path(__file__).parents[1] / "inference/shadowing.py"))
_shadowing["require_own_packages"]("data", "models", "inference", "design")

if TYPE_CHECKING:
    from design.plan import plan
    from design.simulate import simulate
    from inference import __version__
    from inference.compare import compare
    from inference.discover import discover
    from inference.fit import fit
    from isopyro import plots
    from isopyro.conversion import to_anndata
    from isopyro.results import load, select

__all__ = ["__version__", "compare", "discover", "fit", "load", "plan", "plots", "select", "simulate", "to_anndata"]
_MODULES = {
    "fit": "inference.fit",
    "compare": "inference.compare",
    "discover": "inference.discover",
    "plan": "design.plan",
    "simulate": "design.simulate",
    "load": "isopyro.results",
    "select": "isopyro.results",
    "to_anndata": "isopyro.conversion",
    "__version__": "inference",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'isopyro' has no attribute {name!r}")
    return import_module("isopyro.plots") if name == "plots" else getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
