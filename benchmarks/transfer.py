"""The general policies against tuned uniform at equal budgets, on other data sets."""

from benchmarks.common import IMBALANCE, VARIANTS, WORK, Result, chosen, compared, load, record, recorded
from benchmarks.markdown import BASELINE, command, gaps, policies_in, table, titled, unchecked
from ndf.report.tables import NONE

POLICIES = ["general", "general-losses"]
# Each data set has its variants, a short and a long budget, a number of seeds, and its credit.
TASKS = {
    "fashion": (("", "-noisy", "-imbalanced"), (2, 8), 6, "Fashion-MNIST (Xiao, Rasul and Vollgraf)"),
    "digits": (("", "-noisy"), (4, 20), 10, "scikit-learn's digits"),
    "adult": (("", "-noisy"), (2, 12), 6, "Adult (Becker and Kohavi)"),
    "sms": (("", "-noisy"), (2, 5), 6, "SMS Spam (Almeida and Gómez Hidalgo)"),
    "letter": (("", "-noisy"), (3, 20), 6, "Letter Recognition (Slate)"),
    "diamonds": (("",), (3, 12), 6, "ggplot2's diamonds, labelled by clarity"),
    "caravan": (("",), (6, 20), 10, "caravan (CoIL 2000, van der Putten and van Someren)"),
    "income": (("",), (6, 20), 10, "income (Impact Resources)"),
    "spambase": (("",), (6, 20), 10, "Spambase (Hopkins and others)"),
}


def main() -> None:
    for name in chosen(TASKS, __doc__):
        variants, budgets, seeds, _ = TASKS[name]
        comparisons = [
            {"work": work}
            | compared(load(work), POLICIES, WORK / work, epochs=epochs, seeds=seeds, control_limit=1)
            for work in (name + variant for variant in variants)
            for epochs in budgets
        ]
        record(f"transfer-{name}", {"comparisons": comparisons})


def log_loss_change(result: Result) -> str:
    row = result["rows"][1]
    if "log_loss_gap" not in row:
        return NONE
    return f"{row['log_loss_gap'] / (row['log_loss'] - row['log_loss_gap']):+.1%}"


def section() -> str:
    results = recorded("transfer*")
    comparisons = [each for result in results for each in result["comparisons"]]
    if not comparisons:
        return ""
    policies, present = policies_in(comparisons), {each["work"].partition("-")[0] for each in comparisons}
    credits = "; ".join(credit for name, (*_, credit) in TASKS.items() if name in present)
    introduction = (
        f"{command('transfer')}, under the strict protocol. "
        f"`-noisy` has {VARIANTS['noisy']['label_noise']:.0%} wrong training labels.\n"
        f"`-imbalanced` thins the training classes down to one in {IMBALANCE}, and keeps the even test set."
        f"\n\nThe data: {credits}."
    )
    gains = table(
        "Points above uniform at an equal budget, with 95% intervals",
        [*BASELINE, *policies, f"{policies[0]}'s log-loss"],
        [[*gaps(each, policies), log_loss_change(each)] for each in comparisons],
        *results,
    )
    return titled("## Transfer", introduction, [gains, unchecked(comparisons)])


if __name__ == "__main__":
    main()
