"""A few isoforms among a locus's many candidates, after NSMAP."""

import jax.numpy as jnp
import numpyro

from models.arrays import Candidates
from models.distributions.fragments import event_counts
from models.distributions.power import PowerPrior
from models.priors import SparsityPriors

TYPICAL_FRAGMENTS = 100.0  # at which an isoform's cost is the same under any power


def model(locus: Candidates, priors: SparsityPriors) -> None:
    """The likelihood of `models.abundance` over the events of a splice graph, under an Lp prior.

        log p(phi) = -sum_k cost_k (sum_l phi_lk / 100)^p        phi (library, isoform), in fragments
        beta_e ~ Gamma(a_e, a_e),    y_le ~ Poisson(beta_e (sum_k E_ek phi_lk + noise_le))

    The sum over libraries is inside the power, so that the study has one set of isoforms.

    A variant needs the positive site `fragments`.
    """
    cost = jnp.where(locus.is_new, priors.new_cost, priors.known_cost)
    prior = PowerPrior(cost / TYPICAL_FRAGMENTS**priors.power, priors.power, locus.sequenced)
    fragments = numpyro.sample("fragments", prior)
    numpyro.sample("counts", event_counts(locus, fragments), obs=locus.counts)
