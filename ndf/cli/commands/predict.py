"""`ndf predict`"""

from pathlib import Path
from typing import Any

import click

import ndf
from ndf.cli import data_options, options


@click.command()
@click.argument("run", metavar="RUN_DIR")
@click.argument("data")
@click.option("--out", metavar="FILE", type=Path, help="Write the CSV here instead of to stdout.")
@click.option(
    "--learner", metavar="MODULE:FUNCTION", help="The function that made the network, if it was your own."
)
@click.option("--probabilities", is_flag=True, help="Also give the probability of every class.")
@data_options.reading
@options.overwrite
@options.device
@options.as_json
def predict(as_json: bool, run: str, data: str, out: Path | None, overwrite: bool, **settings: Any) -> None:
    """Classify new inputs with a finished run.

    DATA is a data file with the training file's columns (the label is optional), an image, a folder of
    images, a .txt file with one text a line, or a data set (its test split).
    """
    from ndf import files
    from ndf.cli.display import show
    from ndf.data.loading import input_paths
    from ndf.data.reading.folders import PREDICTIONS_HEADER

    if out:
        files.refuse_inputs([out], input_paths(data))
        files.refuse_existing(out, overwrite, lambda path: path.read_bytes().startswith(PREDICTIONS_HEADER))
    result = ndf.predict(run, data, **settings)
    table = files.csv_text(list(map(_flat, result["predictions"])))
    if out:
        files.write(out, table)
    for note in result["notes"]:
        click.echo(note, err=True)
    if result["accuracy"] is not None:
        click.echo(f"Accuracy {result['accuracy']:.2%} on {len(result['predictions']):,} inputs.", err=True)
    show(as_json, result, f"Wrote {out}" if out else table.removesuffix("\n"))


def _flat(prediction: dict[str, Any]) -> dict[str, Any]:
    row = dict(prediction)
    chances = row.pop("probabilities", {})
    return row | {f"p({name})": chance for name, chance in chances.items()}
