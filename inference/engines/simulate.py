"""New data from any NumPyro model, by `Predictive`."""

from collections.abc import Mapping

import jax
from numpyro import handlers
from numpyro.infer import Predictive

from inference.engines.model import Model, Site
from models.arrays import Array
from models.distributions.marginal import explicit


class _unobserved(handlers.Messenger):
    """A handler under which one observed site is drawn like the latent ones."""

    def __init__(self, model: Model, site: str) -> None:
        self.site = site
        super().__init__(model)

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "sample" and msg["name"] == self.site:
            msg["value"], msg["is_observed"] = None, False


def simulate(model: Model, key: Array, site: str, given: Mapping[str, Array]) -> dict[str, Array]:
    """One draw of the observed `site` and of every latent one, but for those that are `given`.

    The latent variables that closed forms integrate out are sites too, and may be given.
    """
    forward = _unobserved(handlers.substitute(explicit(model), dict(given)), site)
    return jax.tree.map(lambda values: values[0], Predictive(forward, num_samples=1, parallel=True)(key))
