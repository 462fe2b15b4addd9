"""From a command's options to its proposals and stated effects."""

from collections.abc import Mapping
from typing import Any

from data.errors import InputError
from design.options import DEFAULT_CHANGED, DEFAULT_FOLD
from design.pilot import Pilot, read_pilot
from design.proposals import Proposal, make_proposals
from design.truth import Effects
from inference.running.command import as_list, as_path


def set_up(options: Mapping[str, Any]) -> tuple[Pilot, list[Proposal], Effects | None]:
    """`options` are the arguments of `design.plan.plan` or `design.simulate.simulate`."""
    effect, changed = options["effect"], options["changed"]
    if (effect is not None and not 1 <= effect <= 1000) or (changed is not None and not 0 <= changed <= 1):
        raise InputError("--effect is a fold from 1 to 1000, and --changed a share from 0 to 1")
    sources = (options[name] for name in ("fit", "counts", "samples", "tx2gene"))
    rest = as_list(options["exclude"]), as_path(options["annotation"]), options["design"], as_list(options["contrast"])
    pilot = read_pilot(*sources, *rest, options["typical"], options["seed"])  # type: ignore[call-arg]
    proposals = make_proposals(
        as_list(options["replicates"]),
        as_list(options["fragments"]) or [round(pilot.depth)],
        as_list(options["read_length"]) or [min(pilot.read_length, int(pilot.bias.mean_length))],
        as_list(options["fragment_length"]) or [round(pilot.bias.mean_length)],
        options["layout"],
        options["sequenced"],
    )
    stated = effect is not None or changed is not None or pilot.design is None
    return (
        pilot,
        proposals,
        Effects(effect or DEFAULT_FOLD, DEFAULT_CHANGED if changed is None else changed) if stated else None,
    )
