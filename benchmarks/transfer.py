"""The shipped policies against tuned uniform at equal budgets, on data that they were not learned on."""

from typing import Any

from benchmarks.common import WORK, compared, kept, load, record

GENERAL = ["general", "general-losses"]
SHIPPED = [*GENERAL, "mnist", "cifar10", "imdb"]
TASKS = [  # data, a short and a long budget, seeds
    ("fashion", (2, 8), 6),
    ("digits", (4, 20), 10),
    ("adult", (2, 12), 6),
    ("sms", (2, 5), 6),
]


def row(work: str, epochs: float, seeds: int, policies: list[str]) -> dict[str, Any]:
    options = {"epochs": epochs, "seeds": seeds, "control_limit": 3 if work == "fashion" else 1}
    return {
        "work": work,
        **compared(load(work), policies, WORK / work, **options),
    }


def rows() -> list[dict[str, Any]]:
    found = []
    for name, budgets, seeds in TASKS:
        for work in (name, f"{name}-noisy", *["fashion-imbalanced"] * (name == "fashion")):
            for epochs in budgets:
                policies = SHIPPED if (work, epochs) == (name, budgets[0]) else GENERAL
                found.append(kept(f"transfer-{work}-{epochs}", row, work, epochs, seeds, policies))
    return found


if __name__ == "__main__":
    record("transfer", {"comparisons": rows()})
