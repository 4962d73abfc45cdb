"""`ndf apply-policy` with no options, beside scikit-learn on the same rows."""

from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline

import ndf
from benchmarks.common import FOLDER, Result, chosen, kept, load, record, recorded
from benchmarks.markdown import command, points, table, titled
from ndf.data.dataset import Data
from ndf.data.reading import cells

TEXTS = ("clinc150", "sst2", "agnews_crowd", "sms", "sms-small")
TABLES = ("adult", "letter", "diamonds", "caravan", "income", "spambase")
SMALL = 1200  # `sms-small` has this many training rows, and a fifth of their labels are wrong.
SEEDS = 3
GRID = {"tfidfvectorizer__ngram_range": [(1, 1), (1, 2)], "logisticregression__C": [1, 10]}


def data_of(work: str) -> Data:
    if work == "sms-small":
        data = load("sms-noisy")
        return data.take(data.train.cut(SMALL, seed=0)[0].sort().values)
    return ndf.load_data(f"{FOLDER}/sst2") if work == "sst2" else load(work)


def frames(data: Data) -> list[Any]:
    """Return the training and test inputs as the files have them: texts, or numbers and categories."""
    assert data.encoder.layout
    train, test = (data.read_rows(split) for split in ("train", "test"))
    joined = {
        name: pa.concat_arrays([cells.strings(rows.columns[rows.need(name)]) for rows in (train, test)])
        for name in data.encoder.layout.inputs
    }
    frame = pa.table(joined).to_pandas()
    for name, column in joined.items() if data.encoder.kind == "table" else ():
        numeric = cells.kind_of(column) == "number"
        frame[name] = cells.numbers(column, ".", name)[0] if numeric else frame[name].astype("category")
    frame = frame.iloc[:, 0] if data.encoder.kind == "text" else frame
    return [frame[: len(train)], frame[len(train) :]]


def peers(work: str) -> dict[str, list[float]]:
    data = data_of(work)
    models: dict[str, list[Any]] = {
        "plain": [HistGradientBoostingClassifier(random_state=seed) for seed in range(SEEDS)]
    }
    if data.encoder.kind == "text":
        plain = make_pipeline(TfidfVectorizer(), LogisticRegression(max_iter=300))
        held_out = StratifiedShuffleSplit(1, test_size=0.2, random_state=0)
        models = {"plain": [plain], "tuned": [GridSearchCV(plain, GRID, cv=held_out)]}
    (train, test), labels, truth = frames(data), data.train.labels.numpy(), data.load_test().labels.numpy()
    return {
        name: [float(np.mean(model.fit(train, labels).predict(test) == truth)) for model in models[name]]
        for name in models
    }


def ours(work: str) -> list[Result]:
    data = data_of(work)
    first = ndf.apply_policy(data, device="cpu")
    same = {"epochs": first["settings"]["epochs"], "device": "cpu"}  # The budget does not depend on the seed.
    runs = [first, *(ndf.apply_policy(data, seed=seed, **same) for seed in range(1, SEEDS))]
    return [
        {"accuracy": run["test_accuracy"], **{name: run["settings"][name] for name in ("learner", "epochs")}}
        for run in runs
    ]


def main() -> None:
    for work in chosen((*TEXTS, *TABLES), __doc__):
        measured = {
            side.__name__: kept(f"defaults-{work}-{side.__name__}", side, work) for side in (ours, peers)
        }
        record(f"defaults-{work}", {"work": work, **measured})


def section() -> str:
    results, rows = recorded(*(f"defaults-{work}" for work in (*TEXTS, *TABLES))), []
    for result in results:
        accuracies, theirs = [run["accuracy"] for run in result["ours"]], result["peers"]
        rows.append(
            [
                result["work"],
                "`{learner}`, {epochs:g}".format(**result["ours"][0]),
                points(accuracies),
                *(points(theirs[name]) if name in theirs else "" for name in ("plain", "tuned")),
                f"{100 * (fmean(accuracies) - max(map(fmean, theirs.values()))):+.2f}",
            ]
        )
    introduction = (
        f"{command('defaults')}. For text, scikit-learn is TF-IDF with logistic regression; tuned, it has\n"
        "word pairs or not, and C of 1 or 10, whichever is best on held-out training rows. For tables it is\n"
        f"`HistGradientBoostingClassifier`. `sms-small` has {SMALL:,} training rows, a fifth of them\n"
        "wrongly labelled."
    )
    header = ["data", "learner, epochs", "ndf %", "scikit-learn %", "tuned %", "against the better"]
    title = f"Test accuracy, {SEEDS} seeds, 95% intervals"
    return titled("## Defaults", introduction, [table(title, header, rows, *results)])


if __name__ == "__main__":
    main()
