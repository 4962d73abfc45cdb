"""What goes on the page of a stage-one run, a stage-two run and a comparison."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ndf.data.dataset import Data
from ndf.labels.suspects import SUSPECT, Suspects
from ndf.policy.file import metadata
from ndf.policy.policy import Policy
from ndf.report import conclusions, plots, tables
from ndf.report.examples import likelier_labels, relabelled
from ndf.report.gallery import Gallery
from ndf.report.page import Page
from ndf.selectors.methods import Method, keep_table

REPORT = "report.html"
PLOTS = "plots"
MOST_SUSPECTS = 24
COSTS = {"examples_trained": "examples trained", "train_seconds": "seconds"}

Record = Mapping[str, Any]
Curves = Mapping[str, Sequence[Sequence[Record]]]  # by method, then by seed


def _accuracy_plots(page: Page, curves: Curves, y_name: str, costs: Iterable[str] = COSTS) -> None:
    for cost in costs:
        x_name = COSTS[cost]
        lines = {
            name: [[(point[cost], point["test_accuracy"]) for point in curve] for curve in seeds]
            for name, seeds in curves.items()
        }
        page.plot(f"Accuracy against {x_name}", plots.accuracy_curves, lines, x_name, y_name)


def _policy_plots(page: Page, policy: Policy) -> None:
    page.sections[-1].tables += tables.keep_tables(keep_table(policy))
    if policy.about.get("returns"):
        about = policy.about
        page.plot("Stage one: return by episode", plots.returns, about["returns"], about["uniform_returns"])


def _selection_section(page: Page, show: Gallery | None, method: Method, selection: Record | None) -> None:
    if method.cleaner:
        page.section(
            f"What the policy {method.name} learned", "\n".join(method.cleaner.about.get("lessons", ()))
        )
        return
    drops = bool(selection and selection["most_dropped"])
    nothing = "It dropped nothing that passed the screen." if method.screen else "It dropped nothing."
    note = "" if drops or show is None else nothing
    if method.learned and method.learned.mode != "filter":
        note = "It orders the examples, so kept means drawn when offered, and dropped means left for later."
    section = page.section(
        f"What the policy {method.name} chose" if method.name else "What the policy chose", note
    )
    if method.policy:
        _policy_plots(page, method.policy)
    if show and selection and drops:
        page.plot("Drops by difficulty over time", plots.drops, selection)
        page.plot("Keep rate by class", plots.keep_by_class, selection, show.data.classes)
        for title, name in (("Most kept", "most_kept"), ("Most dropped", "most_dropped")):
            remarks = {each["row"]: f"{each['kept']} of {each['offered']}" for each in selection[name]}
            show(section, title, {"kept": remarks})


def _screen_section(page: Page, data: Data, method: Method) -> None:
    if screen := method.screen:
        labels, changed = data.train.labels, relabelled(data, screen)
        groups = {"examples": labels, "left out": labels[~screen.keep.cpu()]}
        note = f"It left out {screen.left_out:,} examples"
        if screen.labels is not None:
            groups |= {
                "relabelled from it": labels[changed],
                "relabelled to it": screen.labels.cpu()[changed],
            }
            note += f" and relabelled {int(changed.sum()):,}"
        counts = (each.bincount(minlength=len(data.classes)).tolist() for each in groups.values())
        rows = [[name, *map("{:,}".format, row)] for name, *row in zip(data.classes, *counts, strict=True)]
        section = page.section("Screening", f"{note}. That adds {tables.duration(screen.seconds)} to a run.")
        section.tables.append(tables.Table("By label", ["label", *groups], rows))


def _suspects_section(page: Page, show: Gallery, method: Method, result: Record, suspects: Suspects) -> None:
    data, count = show.data, int((suspects.scores > SUSPECT).sum())
    if result["estimated_wrong_labels"] is None:
        note = f"The model preferred another class for {count:,} examples, which may be wrong or just hard."
    else:
        note = (
            f"{conclusions.wrong_labels(result['estimated_wrong_labels'], len(data.train))} "
            f"Suspicion is the chance that a label is wrong, and {count:,} are above a half."
        )
    note += " They are all in examples.csv. The command ndf export audits more thoroughly, held-out rows too."
    likelier, rows = (
        likelier_labels(data, suspects, method.screen),
        suspects.order()[: min(count, MOST_SUSPECTS)],
    )
    remarks = {
        "likelier": {row: data.classes[likelier[row]] for row in rows.tolist()},
        "suspicion": {row: f"{suspects.scores[row]:.2f}" for row in rows.tolist()},
    }
    show(page.section("Suspect labels", note), "Most suspect", remarks)


def policy_report(path: Path) -> Path:
    return Path(f"{path}.html")


def write_policy_report(path: Path, data: Data | None, policy: Policy, selection: Record | None) -> None:
    about = policy.about
    page = Page(f"Stage one on {tables.data_name(about['data'])}", about["finding"], Path(f"{path}.plots"))
    _selection_section(page, Gallery(data) if data else None, Method("", policy), selection)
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
    title = f"The {settings['learner']} model, trained on {tables.data_name(settings['data'], ' with ')}"
    page, show = Page(title, conclusions.run_conclusion(result), folder / PLOTS), Gallery(data)
    note = (
        "Precision is the share of the model's answers of a class that were right. "
        "Recall is the share of the class that it found."
    )
    page.section("How good it is", note).tables += [
        tables.class_table(result["by_class"]),
        tables.confusion_table(result["by_class"]),
    ]
    _screen_section(page, data, method)
    if sampler:
        page.section("What the online sampler did")
        page.plot("Policy loss", plots.policy_loss, {method.name: [sampler]})
        page.plot("How often examples are drawn", plots.draws, sampler)
    elif method.cleaner or not result["use"]["plain"]:
        _selection_section(page, show, method, selection)
    _suspects_section(page, show, method, result, suspects)
    page.section("Training", "The last point is measured on the whole test set, and the others on a sample.")
    _accuracy_plots(page, {method.name: [curve]}, "test accuracy, %", ["examples_trained"])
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
    if data and methods:  # With --screen, every method has the same one, so it is shown once.
        _screen_section(page, data, methods[0])
    show = Gallery(data) if data else None
    for method, row in zip(methods, result["rows"][1:], strict=True):
        _selection_section(page, show, method, row["selection"])
    page.section("Settings").tables.append(
        tables.facts("Settings", result["settings"] | {"seeds": result["seeds"]})
    )
    page.write(folder / REPORT)
