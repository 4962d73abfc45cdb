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
    """Run both stages on digits with wrong labels, in about a minute."""
    from ndf.cli.display import progress_bars, show
    from ndf.comparison.demo import run_demo
    from ndf.report.tables import comparison_tables, keep_table
    from ndf.selectors import methods

    with progress_bars() as progress:
        policy, result = run_demo(progress=progress, **settings)
    keeps, finding = keep_table(methods.keep_table(policy)), policy.about["finding"] + "\n"
    show(as_json, result, finding, keeps, *comparison_tables(result), result["verdict"])
