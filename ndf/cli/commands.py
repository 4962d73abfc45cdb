"""The commands. Each imports what it needs when it runs, which keeps `ndf --help` quick."""

from pathlib import Path
from typing import Any

import click

import ndf
from ndf.cli import data_options, options

POLICY_HELP = (
    "A policy file; a shipped policy: general, general-losses, mnist, cifar10, imdb; or a baseline: "
    "uniform, sequential, with-replacement, randdrop, self-paced, hardest, infobatch, selective-backprop, "
    "rho-loss, online-order, online-order-featureless."
)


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


@click.command("train-policy")
@click.option("--out", metavar="FILE", type=Path, required=True, help="Where to save the policy.")
@click.option(
    "--mode",
    type=click.Choice(("filter", "order", "reorder"), case_sensitive=False),
    help="Keep or drop, choose what comes next, or only reorder each pass.  "
    "[default: order for es, else filter]",
)
@click.option(
    "--algorithm",
    metavar="NAME",
    type=str.lower,  # The search checks the name against its own table, which imports torch.
    default="es",
    show_default=True,
    help="How to search: es, reinforce, actor-critic, ppo or q-learning.",
)
@options.choice("--signal", "remembered", "fresh", help="The last training loss, or a new forward pass.")
@click.option(
    "--start",
    metavar="FILE|NAME",
    help="A policy to beat, or blank.  [default: general; blank for reinforce and q-learning]",
)
@click.option(
    "--episodes",
    type=int,
    help="Search episodes.  [default: 4,096, or 96 with --no-proxy]",
)
@click.option(
    "--subset", type=int, help="Examples to use, half train and half dev.  [default: by the learner]"
)
@click.option(
    "--discount", type=float, default=0.99, show_default=True, help="γ, from one dev check to the next."
)
@click.option(
    "--reward",
    help="gain, balanced (over classes), accuracy or speed.  [default: gain; accuracy for reinforce]",
)
@click.option("--target", type=float, help="The dev accuracy that --reward speed aims for.")
@click.option("--checks", type=int, help="Dev checks in an episode.  [default: by the reward]")
@click.option(
    "--proxy/--no-proxy", default=True, help="Search with small proxy learners, or with the real one."
)
@options.training
@options.recipe
@options.workers
@click.option(
    "--together",
    type=int,
    help="Proxy episodes in one batch.  [default: 16 for es, else 32; twice that on a GPU]",
)
@options.resume
@options.overwrite
@options.tensorboard
@options.as_json
def train_policy(as_json: bool, out: Path, **settings: Any) -> None:
    """Stage one: learn a policy for DATA and save it.

    The learner's options describe the run that the policy is for.
    """
    from ndf.cli.display import progress_bars, show
    from ndf.policy.file import metadata
    from ndf.report.pages import policy_report
    from ndf.report.tables import duration

    with progress_bars() as progress:
        policy = ndf.train_policy(
            options.load(settings), out=out, distributed=True, progress=progress, **settings
        )
    saved = f"Saved {out} after {duration(policy.about['seconds'])}. Report: {policy_report(out)}"
    show(as_json, {"out": str(out), **metadata(policy)}, policy.about["finding"], saved)


@click.command("apply-policy")
@click.option(
    "--policy", metavar="FILE|NAME", show_default="general; with --screen, uniform", help=POLICY_HELP
)
@click.option("--out", metavar="DIR", type=Path, required=True, help="The run folder to write.")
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
    from ndf.cli.display import progress_bars, show
    from ndf.report.pages import REPORT, run_summary
    from ndf.report.tables import class_table

    with progress_bars() as progress:
        result = ndf.apply_policy(
            options.load(settings), policy, out, distributed=True, progress=progress, **settings
        )
    show(
        as_json,
        {**result, "out": str(out)},
        class_table(result["by_class"]),
        run_summary(result),
        f"Report: {out / REPORT}",
    )


@click.command()
@click.option("--policy", "policies", metavar="FILE|NAME", multiple=True, required=True, help=POLICY_HELP)
@click.option(
    "--out", metavar="DIR", type=Path, required=True, help="Keeps finished runs; reuse it to continue."
)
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


@click.command()
@click.argument("policy", metavar="FILE|NAME")
@options.as_json
def inspect(as_json: bool, policy: str) -> None:
    """Show where a policy came from and what it keeps."""
    from ndf.cli.display import show
    from ndf.policy.file import metadata
    from ndf.report.tables import keep_table, policy_facts
    from ndf.selectors import methods
    from ndf.selectors.baselines import BASELINES

    method = methods.find_method(policy)
    if method.policy is None:
        baseline = BASELINES[method.baseline]
        setting = f" In {method.baseline}:X, X is {baseline.setting}." if baseline.setting else ""
        record = {"baseline": method.baseline, "rule": baseline.rule, "setting": baseline.setting}
        show(as_json, record, f"{method.name} is a baseline. {baseline.rule}{setting}")
        return
    saved, keeps = metadata(method.policy), methods.keep_table(method.policy)
    finding = method.policy.about.get("finding", "")
    show(as_json, {**saved, "keeps": keeps}, policy_facts(saved), keep_table(keeps), finding)


@click.command()
@click.argument("run", metavar="RUN_DIR")
@click.argument("data")
@click.option("--out", metavar="FILE", type=Path, help="Write the CSV here instead of to stdout.")
@click.option(
    "--learner", metavar="MODULE:FUNCTION", help="The function that made the network, if it was your own."
)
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
    table = files.csv_text(result["predictions"])
    if out:
        files.write(out, table)
    for note in result["notes"]:
        click.echo(note, err=True)
    if result["accuracy"] is not None:
        click.echo(f"Accuracy {result['accuracy']:.2%} on {len(result['predictions']):,} inputs.", err=True)
    show(as_json, result, f"Wrote {out}" if out else table.removesuffix("\n"))


ALL = (demo, train_policy, apply_policy, compare, inspect, predict)
