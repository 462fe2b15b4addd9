"""A fit's libraries, as MultiQC's custom content."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from inference import __version__
from inference.abundance.output.quality import FATES


def write_multiqc(folder: Path, libraries: pd.DataFrame) -> None:
    fates = libraries[libraries.columns.intersection(FATES)]
    figures = libraries.filter(["fragment_mean", "sense_share", "three_prime_bias"]).astype(float)
    sections: dict[str, dict[str, Any]] = {
        "fates": {"plot_type": "bargraph", "section_name": "isopyro: where fragments went", "data": fates},
        "libraries": {
            "plot_type": "generalstats",
            "data": figures.assign(assigned_share=fates.assigned / fates.sum(axis=1)).dropna(axis=1),
        },
    }
    folder.mkdir()
    for name, section in sections.items():
        key = f"isopyro_{name}"
        content = section | {"id": key, "data": section["data"].to_dict("index")}
        if "section_name" in section:
            content["pconfig"] = {"id": f"{key}_plot", "title": section["section_name"]}
        (folder / f"{key}_mqc.json").write_text(json.dumps(content))
    (folder / "isopyro_mqc_versions.yml").write_text(f'isopyro: "{__version__}"\n')
