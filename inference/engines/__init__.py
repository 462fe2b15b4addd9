"""A few verbs on any NumPyro model: `optimise`, sample by `hmc` or `nuts`, `integrate` and `simulate`.

A verb takes one locus's model with its arguments bound, as by `partial(model, locus, priors)`. `batching` maps a
function of such verbs over loci that `padding` has brought to a few shapes.
"""
