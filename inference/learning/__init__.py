"""What is learned across loci before any one of them is fitted: library bias and the priors."""
