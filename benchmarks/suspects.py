"""Finding wrong labels: the audit of `ndf export` against cleanlab, on the same out-of-fold scores."""

from dataclasses import replace

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.common import FOLDER, Log, Result, chosen, kept, load, record, recorded
from benchmarks.markdown import command, table, titled
from ndf.data.dataset import Data
from ndf.data.labels import read_labels
from ndf.labels.suspects import SUSPECT
from ndf.training.auditing import audit_data, out_of_fold_opinions

# Each set with wrong labels names the one that has its true labels.
NOISY = {"agnews_crowd": None, "cifar10n": "cifar10", "mnist-noisy": "mnist", "adult-noisy": "adult"}
CLEAN = ("adult", "digits", "mnist", "cifar10", "imdb", "sms", "clinc150", "agnews")
SCORES = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


def true_labels(work: str, data: Data) -> torch.Tensor:
    if work.startswith("agnews"):
        return read_labels(f"{FOLDER}/agnews_crowd_truth.csv:true_label", len(data.train), data.classes)
    return load(NOISY.get(work) or work).train.labels


def measure(work: str) -> Result:
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    data = load("agnews_crowd" if work == "agnews" else work)
    if work == "agnews":  # These are the same texts with their original labels.
        data = replace(data, train=replace(data.train, labels=true_labels(work, data)))
    labels, wrong = data.train.labels.numpy(), (data.train.labels != true_labels(work, data)).numpy()
    suspicion = audit_data(data, device="cpu", progress=Log()).suspicion.numpy()
    scores = torch.cat(out_of_fold_opinions(data, None, None, "cpu", Log()), 1).numpy()
    chances = LogisticRegression(max_iter=200).fit(scores, labels).predict_proba(scores)
    ours, theirs = suspicion > SUSPECT, find_label_issues(labels, chances, n_jobs=1)
    result = {
        "examples": len(labels),
        "wrong": int(wrong.sum()),
        "estimate": round(float(suspicion.sum())),
        "flagged": int(ours.sum()),
        "cleanlab_flagged": int(theirs.sum()),
    }
    if not wrong.any():
        return result
    qualities = (get_label_quality_scores(labels, chances, method=name) for name in SCORES)
    return result | {
        "auroc": roc_auc_score(wrong, suspicion),
        "f1": f1_score(wrong, ours),
        "cleanlab_auroc": max(roc_auc_score(wrong, -quality) for quality in qualities),
        "cleanlab_f1": f1_score(wrong, theirs),
    }


def main() -> None:
    torch.set_num_threads(1)
    for work in chosen([*NOISY, *CLEAN], __doc__):
        record(f"suspects-{work}", kept(f"suspects-{work}", measure, work))


def section() -> str:
    introduction = (
        f"{command('suspects')}, with one seed. Both sides read the same out-of-fold scores,\n"
        "which a logistic regression turns into probabilities for cleanlab. Its AUROC is that of the best\n"
        "of its three scores, and its suspects are those of `find_label_issues`. The\n"
        "[audit's rules](export.md#how-labels-are-judged) were chosen with these data sets in view."
    )
    noisy, clean = ({w: r for w in works for r in recorded(f"suspects-{w}")} for works in (NOISY, CLEAN))
    found = [
        [
            work,
            *(f"{result[name]:,}" for name in ("wrong", "estimate")),
            *(f"{result[name]:.4f}" for name in ("auroc", "cleanlab_auroc")),
            *(f"{result[name]:.3f}" for name in ("f1", "cleanlab_f1")),
        ]
        for work, result in noisy.items()
    ]
    alarms = [
        [work, *(f"{result[name]:,}" for name in ("examples", "estimate", "flagged", "cleanlab_flagged"))]
        for work, result in clean.items()
    ]
    return titled(
        "## Suspect labels",
        introduction,
        [
            table(
                "With wrong labels",
                ["data", "wrong", "estimate", "AUROC", "cleanlab's", "F1", "cleanlab's"],
                found,
                *noisy.values(),
            ),
            table(
                "With the published labels, of which few are wrong",
                ["data", "examples", "estimate", "suspects", "cleanlab's"],
                alarms,
                *clean.values(),
            ),
        ],
    )


if __name__ == "__main__":
    main()
