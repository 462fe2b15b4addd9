"""The NumPyro models, their distributions, and the fragment geometry that feeds them."""
