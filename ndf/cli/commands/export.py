"""`ndf export`"""

from pathlib import Path
from typing import Any

import click

from ndf.cli import data_options, options


@click.command()
@click.argument("run", metavar="RUN_DIR")
@data_options.data
@click.option("--out", metavar="FILE", type=Path, required=True, help="The .csv, .tsv or .parquet to write.")
@click.option("--kept", is_flag=True, help="Write only your own columns, without the suspect rows.")
@click.option("--corrected", is_flag=True, help="Write only your own columns, with suspect labels replaced.")
@click.option(
    "--screen", metavar="MODEL", help="Judge the labels by a pretrained model: auto, a Hub id or a folder."
)
@options.overwrite
@options.device
@options.as_json
def export(as_json: bool, run: str, data: str, out: Path, **settings: Any) -> None:
    """Write DATA's rows, with how suspect each label is.

    DATA is what the run in RUN_DIR trained on. It is read as it was then, but give --test, --labels,
    --encoding and --config again.
    """
    from ndf.cli.display import progress_bars, show
    from ndf.report.conclusions import export_conclusion
    from ndf.report.tables import suspects_table
    from ndf.training.export import export

    with progress_bars() as progress:
        result = export(run, data, out, progress=progress, **settings)
    del result["table"]
    tables = [suspects_table(result["suspects_by_class"])] if result["suspects"] else []
    conclusion = export_conclusion(result, out, settings["kept"], settings["corrected"])
    show(as_json, {**result, "out": str(out)}, *tables, *result["notes"], conclusion)
