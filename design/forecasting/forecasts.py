"""Every proposal's forecasts, as tables."""

import numpy as np
import pandas as pd

from design.forecasting.calls import forecast_calls
from design.forecasting.shares import MAX_LIBRARIES, forecast_shares
from design.future.samples import Analysis
from design.pilots.pilot import Pilot
from design.pilots.pilot_posterior import PilotPosterior
from design.proposals import Proposal
from inference.running.methods import Method
from inference.running.workers import Shared, Workers

CALLS = ["calls", "calls_lower", "calls_upper", "calls_mc_error", "true_calls", "false_share"]
CALLS += ["power", "power_lower", "power_upper"]
SHARES = ["mae", "mae_mc_error", "share_error", "share_error_mc_error", "right_dominant"]
THIRDS = ["low", "middle", "high"]
TASKS = 16  # among which the draws are shared out
MANY_STUDIES = 500  # draws times designs


def _summarise_calls(draws: pd.DataFrame) -> pd.Series:
    """The spread that comes only from simulating a sample of the genes is taken out of the intervals."""
    real = np.sqrt(np.clip(1 - draws.sampling.mean() / (draws.calls.var() + 1e-9), 0.1, 1))
    summary = draws[["calls", "true_calls", "false_share", "power"]].mean()
    for name in ("calls", "power"):
        bounds = summary[name] + real * (draws[name].quantile([0.05, 0.95]) - summary[name])
        summary[f"{name}_lower"], summary[f"{name}_upper"] = bounds
    summary["calls_mc_error"] = draws.calls.sem()
    return summary[CALLS]


def _summarise_shares(genes: pd.DataFrame) -> pd.Series:
    errors = genes[["mae", "share_error"]]
    return pd.concat([errors.mean(), errors.sem().add_suffix("_mc_error"), genes[["right_dominant"]].mean()])[SHARES]


def _forecast_draws(
    pilot: Pilot, posterior: PilotPosterior, analysis: Analysis, proposals: list[Proposal], seed: int, draws: np.ndarray
) -> pd.DataFrame:
    return pd.concat([forecast_calls(pilot, posterior, analysis, proposals, seed, draw) for draw in draws])


def call_table(
    pilot: Pilot,
    posterior: PilotPosterior,
    analysis: Analysis,
    proposals: list[Proposal],
    draws: int,
    seed: int,
    workers: Workers,
) -> tuple[pd.DataFrame, str]:
    """`CALLS` by design and table; and which table has the finest rows."""
    shared = map(Shared, (pilot._replace(isoforms=None), posterior, analysis, proposals, seed))
    blocks = np.array_split(np.arange(draws), min(draws, TASKS))
    with workers.for_python(draws * len(proposals) > MANY_STUDIES, analysis.method.modules) as chosen:
        found = pd.concat(chosen.map("Simulating calls", _forecast_draws, *shared, blocks))
    return found.groupby(["design", "table"]).apply(_summarise_calls), found.table.iloc[0]


def share_tables(
    method: Method, pilot: Pilot, proposals: list[Proposal], draws: int, seed: int, workers: Workers
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """`SHARES` by design, and the tables that break them down. Both are empty if no gene has several isoforms."""
    nothing = pd.DataFrame(columns=SHARES, dtype=float)
    if pilot.isoforms is None:
        return nothing, {}
    # Proposals that differ only beyond what is simulated share a forecast.
    simulated = [
        proposal._replace(controls=min(proposal.controls + proposal.treated, MAX_LIBRARIES), treated=0)
        for proposal in proposals
    ]
    distinct = list(dict.fromkeys(simulated))
    shared = map(Shared, (method, pilot.isoforms, pilot.bias, draws, seed))
    found = list(workers.map("Simulating isoform shares", forecast_shares, *shared, distinct))
    if found[0].empty:
        return nothing, {}
    by_design = [found[distinct.index(proposal)].assign(design=index) for index, proposal in enumerate(simulated)]
    genes = pd.concat(by_design, ignore_index=True)
    rank = genes.groupby("design").fragments.rank(pct=True, method="first")
    genes["expression"] = pd.Categorical.from_codes(np.ceil(3 * rank - 1e-9).astype(int) - 1, THIRDS)
    return genes.groupby("design").apply(_summarise_shares), {
        "shares_by_expression": genes.groupby(["design", "expression"]).apply(_summarise_shares),
        "shares_by_gene": genes.drop(columns="expression").groupby(["design", "gene_id"]).mean(),
    }
