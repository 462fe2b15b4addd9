"""The analyses, and the engines, learning and running that they share."""

__version__ = "0.1.0"
