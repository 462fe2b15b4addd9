"""Fragments assigned to the isoforms, exon pieces and junctions that could have given them."""
