"""The shipped policy against tuned uniform at equal budgets, on data that it was not learned on."""

from benchmarks.common import WORK, compared, load, record

EPOCHS = {"digits": (10,), "adult": (2, 6), "sms": (3,)}

if __name__ == "__main__":
    results = [
        compared(load(work), ["general"], WORK / work, epochs=epochs, seeds=5, control_limit=1, workers=1)
        for name, budgets in EPOCHS.items()
        for work in (name, f"{name}-noisy")
        for epochs in budgets
    ]
    record("transfer", {"comparisons": results})
