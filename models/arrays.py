"""The type of the models' arrays."""

from typing import Any, TypeAlias

# A model's data are JAX's arrays while it is traced, and NumPy's before and after. No stub covers both.
Array: TypeAlias = Any
