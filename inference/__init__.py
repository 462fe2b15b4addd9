"""The analyses, and the engines, learning and running that they share."""
