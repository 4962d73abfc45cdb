"""What goes on the page of a stage-one run, a stage-two run and a comparison."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ndf.data.dataset import Data
from ndf.labels.suspects import Suspects
from ndf.policy.file import metadata
from ndf.policy.policy import Policy
from ndf.report import plots, tables
from ndf.report.page import Example, Page, inline_picture
from ndf.selectors.methods import Method, keep_table

REPORT, PLOTS = "report.html", "plots"
EXCERPT = 320
MOST_SUSPECTS = 24
COSTS = {"examples_trained": "examples trained", "train_seconds": "seconds"}

Record = Mapping[str, Any]
Curves = Mapping[str, Sequence[Sequence[Record]]]  # by method, then by seed


def _accuracy_plots(page: Page, curves: Curves, y_name: str) -> None:
    for cost, x_name in COSTS.items():
        lines = {
            name: [[(point[cost], point["test_accuracy"]) for point in curve] for curve in seeds]
            for name, seeds in curves.items()
        }
        page.plot(f"Accuracy against {x_name}", plots.accuracy_curves, lines, x_name, y_name)


def _policy_plots(page: Page, policy: Policy) -> None:
    what = "Keep probability" if policy.mode == "filter" else "Priority"
    keeps = keep_table(policy)
    for name, kind in zip(("keep", "keep_otherwise"), keeps.get("climates", [""]), strict=False):
        caption = f"{what} by difficulty and progress {kind}".strip()
        page.plot(caption, plots.keep_chances, keeps | {"keep": keeps[name]})
    if policy.about.get("returns"):
        about = policy.about
        page.plot("Stage one: return by episode", plots.returns, about["returns"], about["uniform_returns"])


def _example(data: Data, row: int, remark: str) -> Example:
    name = data.names()[row]
    caption = (
        f"label {data.classes[data.train.labels[row]]}\n{'row ' * isinstance(name, int)}{name}\n{remark}"
    )
    shown = data.encoder.show(data.train.inputs[row])
    if isinstance(shown, str):
        return Example(caption.replace("\n", ", "), text=shown[:EXCERPT] + "…" * (len(shown) > EXCERPT))
    return Example(caption, image=inline_picture(shown))


def _selection_section(page: Page, data: Data | None, method: Method, selection: Record | None) -> None:
    if method.cleaner:
        page.section(f"What {method.name} learned", " ".join(method.cleaner.about.get("lessons", ())))
        return
    drops = bool(selection and selection["most_dropped"])
    nothing = "It dropped nothing that passed the screen." if method.screen else "It dropped nothing."
    note = "" if drops or data is None else nothing
    if method.learned and method.learned.mode != "filter":
        note = "For an ordering, kept means drawn from the pool, and dropped means left for later."
    section = page.section(f"What {method.name} keeps", note)
    if method.policy:
        _policy_plots(page, method.policy)
    if data and selection and drops:
        page.plot("Drops by difficulty over time", plots.drops, selection)
        page.plot("Keep rate by class", plots.keep_by_class, selection, data.classes)
        for title, name in (("Most kept", "most_kept"), ("Most dropped", "most_dropped")):
            section.galleries[title] = [
                _example(data, entry["row"], f"kept {entry['kept']} of {entry['offered']}")
                for entry in selection[name]
            ]


def _screen_section(page: Page, data: Data | None, method: Method) -> None:
    if data and (screen := method.screen):
        labels, size = data.train.labels, len(data.classes)
        counts = (each.bincount(minlength=size).tolist() for each in (labels, labels[~screen.keep.cpu()]))
        rows = [
            [name, f"{had:,}", f"{lost:,}"] for name, had, lost in zip(data.classes, *counts, strict=True)
        ]
        note = f"It left out {screen.left_out:,} examples, and costs a run {tables.duration(screen.seconds)}."
        table = tables.Table("By label", ["label", "examples", "left out"], rows)
        page.section("Screening", note).tables.append(table)


def _suspects_section(page: Page, data: Data, suspects: Suspects) -> None:
    doubted = int((suspects.scores > 0.5).sum())
    note = f"Another class looks likelier for {doubted:,} examples. The whole table is examples.csv."
    page.section("Suspect labels", note).galleries["Most suspect"] = [
        _example(data, row, f"likelier {data.classes[suspects.runners_up[row]]}, {suspects.scores[row]:.2f}")
        for row in suspects.order()[: min(doubted, MOST_SUSPECTS)].tolist()
    ]


def policy_report(path: Path) -> Path:
    return Path(f"{path}.html")


def write_policy_report(path: Path, data: Data | None, policy: Policy, selection: Record | None) -> None:
    about = policy.about
    page = Page(f"Stage one on {tables.data_name(about['data'])}", about["finding"], Path(f"{path}.plots"))
    _selection_section(page, data, Method("the policy", policy), selection)
    page.section(
        "The final trial", "The full learner on the subset. Bands run from the lowest seed to the highest."
    )
    curves = {
        name: [
            [dict(zip((*COSTS, "test_accuracy"), point, strict=True)) for point in curve] for curve in seeds
        ]
        for name, seeds in about["trial"]["curves"].items()
    }
    _accuracy_plots(page, curves, f"dev {about['trial']['measure']} × 100")
    page.section("Policy").tables.append(tables.policy_facts(metadata(policy)))
    page.write(policy_report(path))


def run_summary(result: Record) -> str:
    return (
        f"Test accuracy {result['test_accuracy']:.2%} ({result['balanced_accuracy']:.2%} balanced), "
        f"after {result['examples_trained']:,} examples trained "
        f"and {result['examples_scored']:,} scored in {tables.duration(result['train_seconds'])}."
        + tables.overlap_note(result)
    )


def write_run_report(
    folder: Path,
    data: Data,
    method: Method,
    result: Record,
    curve: Sequence[Record],
    selection: Record | None,
    suspects: Suspects,
    sampler: Sequence[Record],
) -> None:
    settings = result["settings"]
    title = f"{settings['learner']} on {tables.data_name(settings['data'])}, under {method.name}"
    page = Page(title, run_summary(result), folder / PLOTS)
    page.section("Training", "One seed. Points before the last read a fixed sample of the test split.")
    _accuracy_plots(page, {method.name: [curve]}, "test accuracy, %")
    page.sections[-1].tables.append(tables.class_table(result["by_class"]))
    _screen_section(page, data, method)
    if sampler:
        page.section("The online sampler")
        page.plot("Policy loss", plots.policy_loss, {method.name: [sampler]})
        page.plot("How often examples are drawn", plots.draws, sampler)
    else:
        _selection_section(page, data, method, selection)
    _suspects_section(page, data, suspects)
    page.section("Settings").tables.append(tables.facts("Settings", settings))
    page.write(folder / REPORT)


def write_comparison_report(
    folder: Path, data: Data | None, methods: Sequence[Method], result: Record
) -> None:
    page = Page(
        f"Does selection help on {tables.data_name(result['data'])}?", result["verdict"], folder / PLOTS
    )
    manner = f"{result['workers']} runs at a time, one thread each" if data else "one run at a time"
    timing = f"Timed on {result['hardware']}, {manner}."
    page.section("Standings", timing).tables.extend(tables.comparison_tables(result))
    page.section("Accuracy", "Bands and bars run from the lowest seed to the highest.")
    _accuracy_plots(page, {row["policy"]: row["curves"] for row in result["rows"]}, "test accuracy, %")
    if result["protocol"] == "strict":
        page.plot("Final accuracy against time", plots.final_accuracies, result, "train_seconds", "seconds")
    for method in methods[:1]:  # Every method has the same screen, so it is shown once.
        _screen_section(page, data, method)
    for method, row in zip(methods, result["rows"][1:], strict=True):
        _selection_section(page, data, method, row["selection"])
    page.section("Settings").tables.append(
        tables.facts("Settings", result["settings"] | {"seeds": result["seeds"]})
    )
    page.write(folder / REPORT)
