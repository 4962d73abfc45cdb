"""`ndf apply-policy`"""

import shlex
from pathlib import Path
from typing import Any

import click

import ndf
from ndf.cli import options
from ndf.cli.commands.sample import dev


@click.command("apply-policy")
@click.option(
    "--policy", metavar="FILE|NAME", show_default="general; with --screen, uniform", help=options.POLICY_HELP
)
@click.option("--out", metavar="DIR", type=Path, required=True, help="The run folder to write.")
@dev
@options.screen
@options.training
@options.recipe
@click.option("--decay", is_flag=True, help="Decay the paper recipe's rate to zero, as the tuned one's is.")
@click.option("--compile", is_flag=True, help="Use torch.compile, with CUDA graphs on one GPU.")
@options.resume
@options.overwrite
@options.tensorboard
@options.as_json
def apply_policy(as_json: bool, policy: str | None, out: Path, **settings: Any) -> None:
    """Stage two: train the full learner on DATA under a policy."""
    from ndf.cli.display import data_arguments, next_steps, progress_bars, show
    from ndf.report import conclusions
    from ndf.report.pages import REPORT
    from ndf.report.tables import class_table

    data, folder = data_arguments(settings), shlex.quote(str(out))
    with progress_bars() as progress:
        result = ndf.apply_policy(
            options.load(settings), policy, out, distributed=True, progress=progress, **settings
        )
    steps = {}
    if conclusions.selected(result):
        chosen = {"policy": policy or ("uniform" if settings["screen"] else "general")} | {
            name.replace("_", "-"): settings[name]
            for name in ("screen", "dev", "learner", "epochs", "lr", "batch_size", "image_size", "max_length")
        }
        flags = shlex.join(w for name, value in chosen.items() if value for w in (f"--{name}", str(value)))
        steps["to measure whether it helps"] = f"ndf compare {data} {flags} --out {folder}-comparison"
    steps["to audit every label"] = f"ndf export {folder} {data} --out {folder}-audit.csv"
    show(
        as_json,
        {**result, "out": str(out)},
        class_table(result["by_class"]),
        f"Report: {out / REPORT}\n",
        conclusions.run_conclusion(result) + "\n",
        next_steps(steps),
    )
