"""`ndf demo`"""

from pathlib import Path
from typing import Any

import click

from ndf.cli import options


@click.command()
@click.option("--out", metavar="DIR", type=Path, help="Keep the policy and the reports here.")
@options.seed
@options.device
@options.workers
@options.as_json
def demo(as_json: bool, **settings: Any) -> None:
    """Learn to fix digits' wrong labels from a few checked ones, in about a minute."""
    from ndf.cli.display import progress_bars, show
    from ndf.comparison.demo import run_demo
    from ndf.report.tables import comparison_tables

    with progress_bars() as progress:
        policy, result = run_demo(progress=progress, **settings)
    learned = [*policy.about.get("lessons", ()), policy.about["finding"], ""]
    show(as_json, result, *learned, result["verdict"], "", comparison_tables(result)[0])
