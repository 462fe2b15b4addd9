"""The steps of a plan, in order."""

from typing import Any

import pandas as pd

from data.errors import InputError
from design import report_text
from design.forecasting.checks import check_pilot
from design.forecasting.decisions import Goals, choose, require_affordable, weigh_designs
from design.forecasting.forecasts import CALLS, call_table, share_tables
from design.future.samples import Analysis, reused
from design.pilots.pilot import Pilot
from design.pilots.pilot_posterior import Effects, fit_pilot
from design.proposals import Proposal
from inference.running.methods import Method
from inference.running.results import Result
from inference.running.workers import Workers

FIRST_COLUMNS = ["replicates", "fragments", "read_length", *CALLS[:3], "false_share", "power", "mae", "cost", "utility"]


def _price(proposal: Proposal, pilot: Pilot, analysis: Analysis, goals: Goals, resequence: bool) -> dict[str, Any]:
    """A design's row, but for its forecasts."""
    added = proposal.group_sizes - (reused(pilot, analysis) if proposal.treated else 0)
    if (added < 0).any():
        raise InputError(
            f"the pilot already has {' and '.join(map(str, pilot.group_sizes))} samples, more than "
            f"the {proposal.controls} of `replicates`: ask for more, or plan a `fresh` study"
        )
    if proposal.treated and proposal.group_sizes.sum() < 3:
        raise InputError("a comparison needs `replicates` of 2 or more; leave them out to plan one sample")
    if resequence and proposal.fragments < pilot.depth:
        raise InputError(
            f"with `resequence`, `fragments` is the total, which must be over the pilot's {pilot.depth:.3g}"
        )
    fragments = proposal.fragments - (pilot.depth if resequence else 0)
    preparation = 0 if resequence else goals.library_cost
    each = preparation + goals.gigabase_cost * (fragments * proposal.bases_per_fragment / 1e9)
    names = {"controls": "replicates", "treated": "replicates_treated"}
    row = {names.get(name, name): value for name, value in proposal._asdict().items()}
    return row | {"new_libraries": added.sum(), "cost": added.sum() * each}


def _stopping(pilot: Pilot, proposals: list[Proposal], analysis: Analysis) -> list[Proposal]:
    """The pilot as it stands, if stopping there is a choice that no proposal makes."""
    if analysis.fresh or pilot.design is None or not proposals[0].treated:
        return []
    if any((proposal.group_sizes == pilot.group_sizes).all() for proposal in proposals):
        return []
    controls, treated = pilot.group_sizes.tolist()
    return [proposals[0]._replace(controls=controls, treated=treated, fragments=pilot.depth, sequenced=False)]


def make_plan(
    abundance: Method,
    pilot: Pilot,
    proposals: list[Proposal],
    analysis: Analysis,
    stated: Effects | None,
    goals: Goals,
    resequence: bool,
    draws: int,
    facts: dict[str, Any],
    workers: Workers,
) -> Result:
    """Price the proposals, forecast their errors in shares and their calls, and choose."""
    seed = facts["seed"]
    compares = proposals[0].treated > 0
    tried = proposals + _stopping(pilot, proposals, analysis)
    designs = pd.DataFrame([_price(proposal, pilot, analysis, goals, resequence) for proposal in tried])
    require_affordable(designs.cost[designs.new_libraries > 0].tolist() or [0], goals.budget)

    errors, tables = share_tables(abundance, pilot, proposals, draws, seed, workers)
    calls, main = pd.DataFrame(columns=CALLS, dtype=float), "genes"
    if compares:
        posterior = fit_pilot(pilot, analysis.method, stated)
        by_table, main = call_table(pilot, posterior, analysis, tried, draws, seed, workers)
        calls = by_table.xs(main, level="table")
        tables |= {"calls_by_table": by_table.loc[: len(proposals) - 1]} | check_pilot(pilot, posterior, seed)
    elif errors.empty:
        raise InputError("a plan for one sample needs isoforms: give `fit` or `annotation`, or else `replicates`")

    designs = weigh_designs(designs.join(errors).join(calls), goals)
    best, reason = choose(designs, goals)
    answer = report_text.answer(designs.loc[best], reason, main, adds_to_pilot=compares and not analysis.fresh)
    methods = report_text.methods(designs.loc[best], pilot, analysis, stated, main, draws)
    designs = designs.assign(best=designs.index == best, design=designs.index)[: len(proposals)]
    designs = designs[[*FIRST_COLUMNS, *designs.columns.drop(FIRST_COLUMNS)]]
    return Result(answer, {"designs": designs} | tables, [], facts | {"methods": methods, "table": main})
