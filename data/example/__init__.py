"""A small synthetic study, of three controls and three treated samples. `benchmarks/make_example.py` makes it."""

from pathlib import Path

EXAMPLE = Path(__file__).parent
