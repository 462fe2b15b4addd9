"""From fitted batches to `fit.nc`, the tables and the warnings."""
