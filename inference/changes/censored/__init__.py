"""Censored regression of exon counts, with permutation tests."""
