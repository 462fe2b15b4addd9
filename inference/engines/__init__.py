"""Engines that take any NumPyro model and a batch of loci: MAP, fast draws and NUTS."""
