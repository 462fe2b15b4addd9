"""What a plan and a simulation show in their reports."""

from inference.report.page import Contents
from inference.running.results import Result

CAPTIONS = {
    "calls": "Expected calls, with 90% intervals. The chosen design is ringed.",
    "power": "The share of true changes that would be called.",
    "mae": "The error in isoform shares.",
}


def of_plan(result: Result) -> Contents:
    from design import plots
    from inference.plots import pca

    figures = [
        (caption, plots.curves(result, column))
        for column, caption in CAPTIONS.items()
        if result.designs[column].notna().any()
    ]
    tables = {"Designs": result.designs}
    if "checks" in result.tables:
        figures += [
            ("The pilot against the model. A good fit lies on the line.", plots.checks(result)),
            ("The pilot's samples.", pca(result)),
        ]
        tables["Checks of the model"] = result.checks
    return Contents("The next experiment", figures, tables)


def of_simulation(result: Result) -> Contents:
    return Contents(
        "A simulated study",
        [],
        {"Samples": result.samples, "The truth": result.truth.iloc[:, :4].sort_values("mean_control", ascending=False)},
    )
