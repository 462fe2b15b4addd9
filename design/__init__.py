"""Planning of future experiments, from the models that the analyses fit."""

from pathlib import Path
from runpy import run_path

# Found by its path, since `inference` may itself be hidden.
_shadowing = run_path(str(Path(__file__).parents[1] / "inference/shadowing.py"))
_shadowing["require_own_packages"]("data", "models", "inference")
