"""From the options that `design.plan.plan` and `design.simulate.simulate` share, to a pilot and its proposals."""

from pathlib import Path
from typing import Any

import numpy as np

from data.annotation.transcripts import read_annotation
from data.errors import InputError
from design.options import DEFAULT_CHANGED, DEFAULT_FOLD
from design.pilots.pilot import Pilot, real_pilot, typical_pilot
from design.pilots.pilot_posterior import Effects
from design.proposals import Proposal, make_proposals
from inference.changes.preparation.inputs import read_inputs
from inference.running.command import as_list


def read_pilot(
    fit: Any,
    counts: Any,
    samples: Any,
    *,
    tx2gene: Path | str | None,
    exclude: Any,
    design: str,
    contrast: Any,
    annotation: Path | str | None,
    typical: str,
    seed: int,
) -> Pilot:
    """A real one, or that of a `typical` study if none is given."""
    rng = np.random.default_rng([seed, 0])
    transcripts = read_annotation(Path(annotation)) if annotation else None
    if fit is None and counts is None and samples is None:
        return typical_pilot(transcripts, typical, rng)
    inputs = read_inputs(fit, counts, samples, tx2gene, as_list(exclude))
    return real_pilot(inputs, transcripts, design, as_list(contrast), rng)


def propose(
    pilot: Pilot, replicates: Any, fragments: Any, read_length: Any, fragment_length: Any, layout: str, sequenced: bool
) -> list[Proposal]:
    """Every combination of the options. Those that are None are the pilot's."""
    return make_proposals(
        as_list(replicates),
        as_list(fragments) or [round(pilot.depth)],
        as_list(read_length) or [min(pilot.read_length, int(pilot.bias.mean_length))],
        as_list(fragment_length) or [round(pilot.bias.mean_length)],
        layout,
        sequenced,
    )


def stated_effects(pilot: Pilot, effect: float | None, changed: float | None) -> Effects | None:
    """None if they are to be the pilot's."""
    if (effect is not None and not 1 <= effect <= 1000) or (changed is not None and not 0 <= changed <= 1):
        raise InputError("`effect` is a fold from 1 to 1000, and `changed` a proportion from 0 to 1")
    if effect is None and changed is None and pilot.design is not None:
        return None
    return Effects(effect or DEFAULT_FOLD, DEFAULT_CHANGED if changed is None else changed)
