"""What a few trusted labels buy, beside the other things that one could do with them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pyarrow.parquet as pq
import torch
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from torch import Tensor

import ndf
from benchmarks.common import FOLDER, WORK, Result, chosen, kept, load, record, recorded
from benchmarks.markdown import command, paired_gap, points, table, titled
from ndf import files
from ndf.comparison.runner import Job
from ndf.comparison.training_runner import run_job
from ndf.comparison.trusted_controls import RECALIBRATED, UNCHECKED, controls
from ndf.data.dataset import Data, Split
from ndf.data.dev import ID, row_ids
from ndf.data.labels import read_labels
from ndf.data.splits import stratified
from ndf.labels.embeddings import embed_data, model_name
from ndf.labels.fixed_features import wide_features
from ndf.policy.label_policy import LabelPolicy
from ndf.progress import SILENT
from ndf.report.tables import NONE
from ndf.search.label_search import LabelSearch
from ndf.selectors.methods import UNIFORM, Method
from ndf.selectors.screened import Screen
from ndf.training.cleaning import Cleaning
from ndf.training.preparation import prepare
from ndf.training.setup import RunConfig

CPU = torch.device("cpu")
NEWS = f"{FOLDER}/agnews_crowd"
POLICY, CLEANLAB, RIGHT = "policy", "cleanlab", "right rows only"
UNSEARCHED, SHUFFLED = "starting thresholds", "shuffled rewards"
RIVALS = (UNCHECKED, UNIFORM.name, RECALIBRATED, CLEANLAB, POLICY, RIGHT)


@dataclass(frozen=True)
class Work:
    data: str
    trusted: int
    encoder: str | None = None
    draws: int = 5
    methods: Sequence[str] = RIVALS
    run: dict[str, Any] = field(default_factory=dict)


FEW = (UNIFORM.name, RECALIBRATED, POLICY)
WORKS = {
    "news-400": Work("news", 400, methods=(*RIVALS, UNSEARCHED, SHUFFLED)),
    "news-100": Work("news", 100),
    "news-400-encoder": Work("news", 400, "auto"),
    "news-100-encoder": Work("news", 100, "auto"),
    "news-fine-tuned": Work(
        "news", 400, "auto", 1, FEW, {"learner": "hf:sentence-transformers/all-MiniLM-L6-v2", "epochs": 1}
    ),
    "news-clean": Work("news, clean", 400, methods=FEW),
    "other-sources": Work("news, half from other sources", 400, methods=(*FEW, RIGHT)),
    "junk": Work("news, half junk", 400, methods=(*FEW, RIGHT)),
    "balance": Work("news, half from one class", 400, methods=(*FEW, RIGHT)),
    "intents": Work("clinc150-noisy", 100, methods=FEW),
    "mnist": Work("mnist-noisy", 400, methods=FEW, run={"epochs": 6, "lr": 0.075}),
    "cifar10n": Work("cifar10n", 500, None, 3, (UNIFORM.name, POLICY), {"epochs": 8}),
    "cifar10n-encoder": Work("cifar10n", 500, "auto", 1, (UNIFORM.name, POLICY), {"epochs": 8}),
}


def _column(path: str, name: str) -> list[str]:
    return pq.read_table(path)[name].to_pylist()


def _news_pool(name: str, texts: list[str], labels: list[str]) -> tuple[list[tuple[str, str]], int]:
    """Return the rows, and how many at their start are on target."""
    rows, dice, classes = list(zip(texts, labels, strict=True)), random.Random(0), sorted(set(labels))
    dice.shuffle(rows)
    if name.endswith("clean"):
        return rows, len(rows)
    if name.endswith("one class"):
        return rows[:2000] + [row for row in rows[2000:] if row[1] == classes[0]][:2000], 2000
    if name.endswith("junk"):  # These have the words of real items, in no order and from any class.
        words = " ".join(text for text, _ in rows[5000:]).split()
        return rows[:5000] + [
            (" ".join(dice.sample(words, 40)), dice.choice(classes)) for _ in range(5000)
        ], 5000
    others = [
        dice.sample(_column(f"{FOLDER}/{source}/train.parquet", "text"), 2500)
        for source in ("sst2", "clinc150")
    ]
    return rows[:5000] + [(text, dice.choice(classes)) for part in others for text in part], 5000


@cache
def labelled(name: str) -> tuple[Data, Tensor]:
    """Return the data, and each training row's true label, or −1 if the row is off target."""
    if not name.startswith("news"):
        return load(name), load("cifar10" if name == "cifar10n" else name.partition("-")[0]).train.labels
    data = ndf.load_data(NEWS)
    truth = read_labels(f"{NEWS}_truth.csv:true_label", len(data.train), data.classes)
    if name == "news":
        return data, truth
    texts = _column(f"{NEWS}/train.parquet", "text")
    rows, on_target = _news_pool(name, texts, [data.classes[label] for label in truth])
    if not (path := WORK / f"{files.digest(name)}.csv").exists():
        files.write(path, files.csv_text([{"text": text, "label": label} for text, label in rows]))
    data = ndf.load_data(path, test=f"{NEWS}/test.parquet")
    return data, data.train.labels.masked_fill(torch.arange(len(rows)) >= on_target, -1)


def _dev_file(work: Work, draw: int) -> Path:
    data, truth = labelled(work.data)
    rows = (truth >= 0).nonzero()[:, 0]
    rows = rows[stratified(data.train.labels[rows], work.trusted, draw)[0]]
    ids = row_ids(data.train.inputs)
    checked = [(ids[row], int(truth[row])) for row in rows.tolist()]
    path = WORK / f"checked-{files.digest([work.data, work.trusted, draw])}.csv"
    files.write(path, files.csv_text([{ID: name, "label": data.classes[label]} for name, label in checked]))
    return path


def _cleanlab_keeps(name: str, encoder: str | None) -> list[bool]:
    """cleanlab gets the same features as the policy, through a tuned logistic regression."""
    from cleanlab.filter import find_label_issues

    data = labelled(name)[0]
    found = (
        embed_data(data, model_name(encoder, data), CPU, SILENT)[0]
        if encoder
        else wide_features(data.train.inputs)
    )
    features, given = (found / found.std(0).mean()).numpy(), data.train.labels.numpy()
    probe = LogisticRegressionCV(Cs=[3e-4, 1e-3, 3e-3, 1e-2, 0.1], cv=3, scoring="neg_log_loss")
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    chances = cross_val_predict(probe, features, given, cv=folds, method="predict_proba")
    return (~find_label_issues(given, chances, n_jobs=1)).tolist()


def _shuffled(_: LabelSearch, returns: Tensor, random: torch.Generator) -> Tensor:
    return returns[torch.randperm(len(returns), generator=random)]


def one_draw(work: Work, draw: int) -> Result:
    (data, truth), dev = labelled(work.data), _dev_file(work, draw)
    cleaning = Cleaning.checked(data, [], dev, None, SILENT)
    prepared, setup = prepare(cleaning.data, RunConfig(device="cpu", **work.run))
    labels, about = cleaning.trusted.best_labels, {}

    def searched(name: str) -> Method:
        policy = ndf.train_policy(data, dev=dev, encoder=work.encoder, seed=draw, device="cpu")
        about[name] = {"won": isinstance(policy, LabelPolicy), "seconds": policy.about["seconds"]}
        return cleaning.applied([Method(name, policy)], CPU, SILENT)[0]

    def method(name: str) -> Method:
        if name in (CLEANLAB, RIGHT):
            key = f"cleanlab-{files.digest([work.data, work.encoder])}"
            keep = (
                labels == truth
                if name == RIGHT
                else torch.tensor(kept(key, _cleanlab_keeps, work.data, work.encoder))
            )
            return Method(name, screen=Screen(0 * labels, labels, keep | (cleaning.trusted.labels >= 0)))
        if name in (UNSEARCHED, SHUFFLED):
            rewarded = _shuffled if name == SHUFFLED else lambda _, returns, random: 0 * returns
            with patch.object(LabelSearch, "rewarded", rewarded):
                return searched(name)
        return (
            searched(name)
            if name == POLICY
            else {m.name: m for m in (UNIFORM, *controls(cleaning.trusted))}[name]
        )

    def trained(method: Method, splits: tuple[Split, Split]) -> Result:
        job = Job(method, setup.recipe.epochs, setup.recipe.lr, draw)
        last = run_job(setup, None, splits, job).curve[-1]
        return {"accuracy": last["test_accuracy"], "log_loss": last["test_log_loss"]}

    runs = {}
    for each in map(method, work.methods):
        key = files.digest([work.data, work.trusted, draw, setup.describe(), each.identity()])
        runs[each.name] = kept(f"trusted-run-{key}", trained, each, (prepared.train, prepared.load_test()))
    return {"settings": setup.describe(), "runs": runs, "search": about[POLICY]}


def main() -> None:
    for name in chosen(WORKS, __doc__):
        work = WORKS[name]
        draws = [kept(f"trusted-{name}-{draw}", one_draw, work, draw) for draw in range(work.draws)]
        record(f"trusted-{name}", {"work": vars(replace(work, methods=[*work.methods])), "draws": draws})


def _row(result: Result, names: Sequence[str]) -> list[str]:
    work, draws = result["work"], result["draws"]

    def runs(name: str) -> list[Result]:
        return [draw["runs"][name] for draw in draws]

    return [
        f"{work['data']}, {work['trusted']} trusted" + ", pretrained encoder" * bool(work["encoder"]),
        draws[0]["settings"]["learner"].rpartition("/")[2],
        f"{sum(draw['search']['won'] for draw in draws)} of {len(draws)}",
        points([run["accuracy"] for run in runs(POLICY)]),
        *(
            paired_gap(runs(name), runs(UNIFORM.name), "accuracy") if name in work["methods"] else NONE
            for name in names
        ),
    ]


def section() -> str:
    results = recorded(*(f"trusted-{name}" for name in WORKS))
    header = ["data", "learner", "draws won", "policy %"]
    names, checks = (POLICY, RECALIBRATED, CLEANLAB, UNCHECKED, RIGHT), (POLICY, UNSEARCHED, SHUFFLED)
    checked = [result for result in results if SHUFFLED in result["work"]["methods"]]
    introduction = (
        f"{command('trusted')}. Each draw has its own trusted rows and seed, and every method runs\n"
        "at one rate and budget. The cells give points of test accuracy over uniform with the trusted\n"
        "rows in training, with 95% intervals over the draws. Where the policy does not win its trial,\n"
        "`general` is what runs. News is NoisyAG-News, with 20% wrong crowd labels unless the row says\n"
        "otherwise. The half-and-half pools are made from its true labels."
    )
    return titled(
        "## Trusted labels",
        introduction,
        [
            table(
                "Against the other uses of the same rows",
                [*header, *names],
                [_row(r, names) for r in results],
                *results,
            ),
            table(
                "What the episodes add. All three share the model of mistakes",
                [*header, *checks],
                [_row(result, checks) for result in checked],
                *checked,
            ),
        ],
    )


if __name__ == "__main__":
    main()
