"""The analyses, and the engines, learning and running that they share."""

from inference.shadowing import require_own_packages

require_own_packages("data", "models")

__version__ = "0.1.0"
