"""From the options that `design.plan.plan` and `design.simulate.simulate` share, to a pilot and its proposals."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from data.annotation.transcripts import read_annotation
from data.errors import InputError
from design.beliefs import Effects
from design.options import DEFAULT_CHANGED, DEFAULT_FOLD
from design.pilot import Pilot, real_pilot, typical_pilot
from design.proposals import Proposal, make_proposals
from inference.changes.preparation.inputs import read_inputs
from inference.running.command import as_list


def _pilot(options: Mapping[str, Any]) -> Pilot:
    rng = np.random.default_rng([options["seed"], 0])
    annotation = read_annotation(Path(options["annotation"])) if options["annotation"] else None
    fit, counts, samples = options["fit"], options["counts"], options["samples"]
    if fit is None and counts is None and samples is None:
        return typical_pilot(annotation, options["typical"], rng)
    inputs = read_inputs(fit, counts, samples, options["tx2gene"], as_list(options["exclude"]))
    return real_pilot(inputs, annotation, options["design"], as_list(options["contrast"]), rng)


def set_up(options: Mapping[str, Any]) -> tuple[Pilot, list[Proposal], Effects | None]:
    """The effects are None if they are to be the pilot's."""
    effect, changed = options["effect"], options["changed"]
    if (effect is not None and not 1 <= effect <= 1000) or (changed is not None and not 0 <= changed <= 1):
        raise InputError("--effect is a fold from 1 to 1000, and --changed a share from 0 to 1")
    pilot = _pilot(options)
    proposals = make_proposals(
        as_list(options["replicates"]),
        as_list(options["fragments"]) or [round(pilot.depth)],
        as_list(options["read_length"]) or [min(pilot.read_length, int(pilot.bias.mean_length))],
        as_list(options["fragment_length"]) or [round(pilot.bias.mean_length)],
        options["layout"],
        options["sequenced"],
    )
    if effect is None and changed is None and pilot.design is not None:
        return pilot, proposals, None
    return pilot, proposals, Effects(effect or DEFAULT_FOLD, DEFAULT_CHANGED if changed is None else changed)
