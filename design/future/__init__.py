"""Truths, samples, counts and reads of a proposed experiment, drawn from the models."""
