"""`ndf compare`"""

from pathlib import Path
from typing import Any

import click

import ndf
from ndf.cli import options
from ndf.cli.commands.sample import dev


@click.command()
@click.option(
    "--policy", "policies", metavar="FILE|NAME", multiple=True, required=True, help=options.POLICY_HELP
)
@click.option(
    "--out", metavar="DIR", type=Path, required=True, help="Keeps finished runs; reuse it to continue."
)
@dev
@options.screen
@options.choice("--protocol", "strict", "paper", help="Tuned and decayed, or the paper's fixed schedule.")
@click.option("--seeds", type=int, default=3, show_default=True, help="Paired seeds, counting from --seed.")
@click.option("--target", type=float, help="The test accuracy that --protocol paper aims for.")
@click.option(
    "--control-limit", type=float, default=4.0, show_default=True, help="Uniform's longest run, in budgets."
)
@options.training
@options.workers
@options.as_json
def compare(as_json: bool, policies: tuple[str, ...], out: Path, **settings: Any) -> None:
    """Measure policies against tuned uniform shuffling on DATA."""
    from ndf.cli.display import progress_bars, show
    from ndf.report.pages import REPORT
    from ndf.report.tables import comparison_tables

    with progress_bars() as progress:
        result = ndf.compare(options.load(settings), policies, out, progress=progress, **settings)
    show(as_json, result, *comparison_tables(result), f"Report: {out / REPORT}", result["verdict"])
