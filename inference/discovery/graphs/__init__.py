"""From a chromosome's fragments to the splice graphs of its loci, with their counts."""
