"""From a formula, a contrast and a sample sheet to a design matrix."""
