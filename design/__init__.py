"""Planning of future experiments, from the models that the analyses fit."""
