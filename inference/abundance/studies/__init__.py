"""From alignments or exon tables to the counts, weights and exposures of a batch of loci."""
