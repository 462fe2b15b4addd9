"""Python looks in the working folder first, so a user's `data.py` or `models/` can take the place of ours."""

import sys
from importlib.util import find_spec
from pathlib import Path


def require_own_packages(*names: str) -> None:
    """Stop with one line if any of these packages would be imported from elsewhere."""
    for name in names:
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).parents[1].resolve() != Path(__file__).parents[1].resolve():
            stranger = Path(spec.origin).parent if spec.submodule_search_locations else spec.origin
            message = (
                f"{stranger} hides isopyro's own {name} package: rename it, start Python as `python -P`, "
                f"or use the commands isopyro-fit, isopyro-compare, isopyro-discover, isopyro-plan and isopyro-simulate"
            )
            # While Python imports the packages above a `-m` module, this is its first argument.
            raise SystemExit(f"error: {message}") if sys.argv[:1] == ["-m"] else ImportError(message)
