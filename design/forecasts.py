"""Every proposal's forecasts, as tables."""

from typing import Any

import numpy as np
import pandas as pd

from data.errors import InputError
from design import wording
from design.calls import Analysis, forecast_calls, reused
from design.checks import check_pilot
from design.decisions import Goals, choose, require_affordable, weigh_designs
from design.pilot import Pilot
from design.proposals import Proposal
from design.shares import MOST_LIBRARIES, forecast_shares
from design.truth import Effects, form_beliefs
from inference.running.results import Result
from inference.running.workers import Shared, Workers

CALLS = [
    "calls",
    "calls_lower",
    "calls_upper",
    "calls_mc_error",
    "true_calls",
    "false_share",
    "power",
    "power_lower",
    "power_upper",
]
SHARES = ["mae", "mae_mc_error", "share_error", "share_error_mc_error", "right_dominant"]
THIRDS = ["low", "middle", "high"]


def _summarise_calls(draws: pd.DataFrame) -> pd.Series:
    """The spread that comes only from simulating a sample of the genes is taken out of the intervals."""
    calls = draws.calls
    real = np.sqrt(np.clip(1 - draws.sampling.mean() / (draws.calls.var() + 1e-9), 0.1, 1))
    bounds = [(own.mean() + real * (own.quantile([0.05, 0.95]) - own.mean())).tolist() for own in (calls, draws.power)]
    values = (
        calls.mean(),
        *bounds[0],
        calls.sem(),
        draws.true_calls.mean(),
        draws.false_share.mean(),
        draws.power.mean(),
        *bounds[1],
    )
    return pd.Series(values, CALLS)


def _summarise_shares(genes: pd.DataFrame) -> pd.Series:
    values = (
        genes.mae.mean(),
        genes.mae.sem(),
        genes.share_error.mean(),
        genes.share_error.sem(),
        genes.right_dominant.mean(),
    )
    return pd.Series(values, SHARES)


def _describe(proposal: Proposal, pilot: Pilot, analysis: Analysis, goals: Goals, resequence: bool) -> dict[str, Any]:
    sizes = np.array([proposal.controls, proposal.treated])
    added = sizes - reused(pilot, analysis) * (proposal.treated > 0)
    if (added < 0).any():
        raise InputError(
            f"the pilot already has {' and '.join(map(str, reused(pilot, analysis)))} samples, more than "
            f"--replicates {proposal.controls}: ask for more, or plan a --fresh study"
        )
    if proposal.treated and sizes.sum() < 3:
        raise InputError("a comparison needs --replicates of 2 or more; leave them out to plan one sample")
    if resequence and proposal.fragments < pilot.depth:
        raise InputError(
            f"with --resequence, --fragments is the total, which must be over the pilot's {pilot.depth:.3g}"
        )
    gigabases = (proposal.fragments - pilot.depth * resequence) * proposal.bases_per_fragment / 1e9
    named = {"replicates": proposal.controls, "replicates_treated": proposal.treated} | dict(
        list(proposal._asdict().items())[2:]
    )
    return named | {
        "new_libraries": added.sum(),
        "cost": added.sum() * (goals.library_cost * (not resequence) + goals.gigabase_cost * gigabases),
    }


def _shares(
    pilot: Pilot, proposals: list[Proposal], draws: int, seed: int, workers: Workers
) -> dict[str, pd.DataFrame]:
    """Proposals that differ only beyond what is simulated share a forecast."""
    assert pilot.isoforms is not None
    simulated = [own._replace(controls=min(own.controls + own.treated, MOST_LIBRARIES), treated=0) for own in proposals]
    distinct = list(dict.fromkeys(simulated))
    shared = map(Shared, (pilot.isoforms, pilot.bias, draws, seed))
    found: dict[Proposal, Any] = dict(
        zip(distinct, workers.map("Simulating isoform shares", forecast_shares, *shared, distinct), strict=True)
    )
    if None in found.values():
        return {}
    genes = pd.concat(
        [pd.DataFrame(found[own]._asdict()).assign(design=index) for index, own in enumerate(simulated)],
        ignore_index=True,
    )
    third = genes.groupby("design").fragments.rank(pct=True, method="first")
    genes["expression"] = pd.Categorical.from_codes(np.ceil(3 * third - 1e-9).astype(int) - 1, THIRDS)
    genes["gene_id"] = pilot.isoforms.annotation.transcripts.gene_id.unique()[genes.gene]
    return {
        "overall": genes.groupby("design").apply(_summarise_shares),
        "shares_by_expression": genes.groupby(["design", "expression"]).apply(_summarise_shares),
        "shares_by_gene": genes.groupby(["design", "gene_id"])[
            ["fragments", "mae", "share_error", "right_dominant"]
        ].mean(),
    }


def make_plan(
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
    seed, compares = facts["seed"], proposals[0].treated > 0
    designs = pd.DataFrame(
        [_describe(proposal, pilot, analysis, goals, resequence) for proposal in proposals]
    ).rename_axis("design")
    require_affordable(designs.cost[designs.new_libraries > 0].tolist() or [0], goals.budget)
    tables = _shares(pilot, proposals, draws, seed, workers) if pilot.isoforms else {}
    main = "genes"
    if not compares and not tables:
        raise InputError("a plan for one sample needs isoforms: give --fit or --annotation, or else --replicates")
    designs = designs.join(tables.pop("overall", pd.DataFrame(columns=SHARES, dtype=float)))
    calls, stop = pd.DataFrame(columns=CALLS, dtype=float), None
    if compares:
        beliefs = form_beliefs(pilot, stated, analysis.model == "gaga")
        stops = not analysis.fresh and pilot.design is not None and designs.new_libraries.all()
        tried = proposals + [
            proposals[0]._replace(
                controls=int(sum(pilot.sides < 0)),
                treated=int(sum(pilot.sides > 0)),
                fragments=pilot.depth,
                sequenced=False,
            )
        ] * int(stops)
        shared = map(Shared, (pilot, beliefs, analysis, tried, seed))
        found = pd.concat(workers.map("Simulating calls", forecast_calls, *shared, range(draws)))
        by_table = found.groupby(["design", "table"]).apply(_summarise_calls)
        main = found.table.iloc[0]
        calls = by_table.xs(main, level="table")
        tables["calls_by_table"] = by_table.loc[: len(proposals) - 1]
        if stops:
            stop = pd.DataFrame([_describe(tried[-1], pilot, analysis, goals, False)], [len(proposals)])
        tables |= check_pilot(pilot, beliefs, seed) if beliefs.tables else {}
    designs = weigh_designs(pd.concat([designs, stop]).join(calls), goals)
    best, reason = choose(designs, goals)
    answer = wording.answer(designs.loc[best], reason, main, compares and not analysis.fresh)
    facts = facts | {"methods": wording.methods(designs.loc[best], pilot, analysis, stated, main, draws), "table": main}
    first = ["replicates", "fragments", "read_length", *CALLS[:3], "false_share", "power", "mae", "cost", "utility"]
    designs = designs.assign(best=designs.index == best, design=designs.index)[: len(proposals)].reset_index(drop=True)
    return Result(answer, {"designs": designs[first + list(designs.columns.drop(first))]} | tables, [], facts)
