"""The weights W and exposures E of the likelihoods, from the geometry of fragments and their bias."""
