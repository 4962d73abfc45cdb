"""`--screen auto`: which labels it leaves out, beside cleanlab, and what training then gains."""

from typing import Any

import torch
from cleanlab.filter import find_label_issues
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.preprocessing import scale

import ndf
from benchmarks.common import DATA, WORK, Log, compared, kept, load, record
from ndf.training.screening import embed_data, model_name

STRENGTHS = [1e-4, 1e-3, 1e-2, 0.1]
RUNS: dict[str, dict[str, Any]] = {
    "cifar10n": {"epochs": 8, "control_limit": 2},
    "mnist-noisy": {"epochs": 6, "lr": 0.075, "seeds": 5, "control_limit": 2},
    "imdb-noisy": {"epochs": 2, "seeds": 5, "control_limit": 2},
    "sms-noisy": {"epochs": 2, "seeds": 6, "control_limit": 2},
    "digits-noisy": {"epochs": 20, "seeds": 10, "control_limit": 2},
}


def detection(work: str) -> dict[str, Any]:
    """cleanlab gets the same embeddings, through a cross-validated logistic regression."""
    data = load(work)
    labels = data.train.labels
    truth = ndf.load_data(DATA.get(work, DATA[work.partition("-")[0]])["name"]).train.labels
    embeddings = embed_data(data, model_name("auto", data), torch.device("cpu"), Log())[0]
    points, given = scale(embeddings.numpy()), labels.numpy()
    penalties = GridSearchCV(LogisticRegression(max_iter=300), {"C": STRENGTHS}, scoring="neg_log_loss", cv=3)
    chances = cross_val_predict(
        penalties.fit(points, given).best_estimator_, points, given, method="predict_proba"
    )
    wrong = labels != truth
    left_out = {
        "ndf": ~ndf.screen(embeddings, labels).keep,
        "cleanlab": torch.from_numpy(find_label_issues(given, chances, n_jobs=1)),
    }
    return {
        "examples": len(labels),
        "wrong": float(wrong.float().mean()),
        "probe_accuracy": float((chances.argmax(1) == truth.numpy()).mean()),
        "caught": {name: float(out[wrong].float().mean()) for name, out in left_out.items()},
        "lost": {name: float(out[~wrong].float().mean()) for name, out in left_out.items()},
        "left_out_when_clean": ndf.screen(embeddings, truth).left_out,
    }


def training(work: str) -> dict[str, Any]:
    data, options = load(work), RUNS[work]
    screened = compared(data, ["uniform", "general"], WORK / work, screen="auto", **options)
    screened["rows"].insert(1, compared(data, ["general"], WORK / work, **options)["rows"][1])
    return screened


if __name__ == "__main__":
    works = {work: kept(f"screened-{work}", training, work) for work in RUNS}
    for work, result in works.items():
        result["detection"] = kept(f"detection-{work}", detection, work)
    record("screening", {"works": works})
