"""The shipped policies against tuned uniform at equal budgets, on data that they were not learned on."""

from typing import Any

from benchmarks.common import WORK, compared, kept, load, record

GENERAL = ["general", "general-losses"]
SHIPPED = [*GENERAL, "mnist", "cifar10", "imdb"]
TASKS = [  # data, its variants, a short and a long budget, seeds
    ("fashion", ("", "-noisy", "-imbalanced"), (2, 8), 6),
    ("digits", ("", "-noisy"), (4, 20), 10),
    ("adult", ("", "-noisy"), (2, 12), 6),
    ("sms", ("", "-noisy"), (2, 5), 6),
    ("letter", ("", "-noisy"), (3, 20), 6),
    ("diamonds", ("",), (3, 12), 6),
    ("caravan", ("",), (6, 20), 10),
    ("income", ("",), (6, 20), 10),
    ("spambase", ("",), (6, 20), 10),
]
ALL_SHIPPED_ON = ("fashion", "digits", "adult", "sms")


def row(work: str, epochs: float, seeds: int, policies: list[str]) -> dict[str, Any]:
    options = {"epochs": epochs, "seeds": seeds, "control_limit": 3 if work == "fashion" else 1}
    return {
        "work": work,
        **compared(load(work), policies, WORK / work, **options),
    }


def rows() -> list[dict[str, Any]]:
    found = []
    for name, variants, budgets, seeds in TASKS:
        for work in (name + variant for variant in variants):
            for epochs in budgets:
                policies = SHIPPED if work in ALL_SHIPPED_ON and epochs == budgets[0] else GENERAL
                found.append(kept(f"transfer-{work}-{epochs}", row, work, epochs, seeds, policies))
    return found


if __name__ == "__main__":
    record("transfer", {"comparisons": rows()})
