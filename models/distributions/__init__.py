"""The NumPyro distributions that the models are written in."""
