"""Stage one against trusted labels, from the examples to the saved policy."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ndf import __version__, checkpoints, files
from ndf.data.dataset import Data
from ndf.data.trusted import Trusted
from ndf.errors import NdfError
from ndf.labels.cleaning import FEWEST_TRUSTED, embedded
from ndf.labels.embeddings import model_name
from ndf.labels.fixed_features import wide_features
from ndf.labels.lessons import cases, lessons
from ndf.labels.pool import Pool
from ndf.labels.screen import MOST_CLASSES
from ndf.policy.file import save_policy
from ndf.policy.label_policy import LabelPolicy
from ndf.policy.policy import Policy
from ndf.progress import Progress
from ndf.report.label_page import write_label_report
from ndf.report.page import is_page
from ndf.report.pages import policy_report
from ndf.search.label_search import EPISODES, LabelSearch
from ndf.selectors.methods import DEFAULT, find_method, is_policy, load_policy

FEWEST_UNCHECKED = 50
ROWS_TO_RELABEL = 5  # Relabelling needs this many trusted rows for each class, or else an encoder.


@dataclass(frozen=True, kw_only=True)
class LabelTask:
    about: dict[str, Any]
    inputs: Tensor
    reads: str
    trusted: Trusted
    class_names: tuple[str, ...]
    fingerprint: str
    encoder: str | None = None
    embed: Callable[[], Tensor] | None = None

    @classmethod
    def of(
        cls,
        data: Data,
        trusted: Trusted,
        encoder: str | Path | None,
        device: torch.device,
        progress: Progress,
    ) -> "LabelTask":
        name = None if encoder is None else model_name(encoder, data)
        name = str(Path(name).resolve()) if name and Path(name).is_dir() else name
        return cls(
            about=data.describe(),
            inputs=data.train.inputs,
            reads=data.encoder.kind,
            trusted=trusted,
            class_names=data.classes,
            fingerprint=data.train.fingerprint(),
            encoder=name,
            embed=(lambda: embedded(data, trusted, name, device, progress)[0]) if name else None,
        )

    @property
    def objection(self) -> str | None:
        """Say why there is nothing to search, if that is so."""
        if len(self.trusted.rows) < FEWEST_TRUSTED:
            return f"the dev set needs at least {FEWEST_TRUSTED} labelled rows, not {len(self.trusted.rows)}"
        if int((self.trusted.labels < 0).sum()) < FEWEST_UNCHECKED:
            return f"--dev leaves fewer than {FEWEST_UNCHECKED} unchecked rows; just train on it"
        if len(self.class_names) > MOST_CLASSES:
            return f"--dev takes at most {MOST_CLASSES:,} classes, not {len(self.class_names):,}"
        return None

    def settings(self, seed: int) -> dict[str, Any]:
        return {
            "data": self.about,
            "data_fingerprint": self.fingerprint,
            "dev_fingerprint": files.digest(self.trusted.rows.tolist()),
            "encoder": self.encoder,
            "seed": seed,
        }


def learn_from_trusted(task: LabelTask, seed: int, progress: Progress) -> Policy:
    """Return a label policy if it wins on trusted rows that it was not learned from, or else `general`."""
    embeddings = task.embed and task.embed()
    start, rows = time.perf_counter(), len(task.trusted.rows)
    progress.say(
        f"Learning what to keep and relabel in {task.about['name']}: "
        f"{EPISODES:,} episodes against {rows:,} trusted rows."
    )
    own = wide_features(task.inputs)
    pool = Pool(own if embeddings is None else embeddings, task.trusted, len(task.class_names))
    # On photos, a convnet learns far more than a linear model on fixed patches does. And with few trusted
    # rows for each class, nothing shows which of that model's labels are its own mistakes.
    photos = task.reads == "image" and task.inputs.shape[-1] == 3
    if cautious := embeddings is None and (photos or rows < ROWS_TO_RELABEL * len(task.class_names)):
        reason = "Without --encoder auto" if photos else f"With under {ROWS_TO_RELABEL} trusted rows a class"
        progress.say(f"{reason}, nothing is relabelled, and only labels that are surely wrong are dropped.")
    learned, trial = LabelSearch(pool, own, seed, cautious).run(progress)
    about = {
        "ndf": __version__,
        **task.settings(seed),
        "algorithm": "es",
        "episodes": EPISODES,
        "trial": trial,
    }
    scores = (
        f"a linear model scored {trial['dev_accuracy']:.1%} with it and {trial['uniform_dev_accuracy']:.1%} "
        f"without, on {rows:,} trusted rows held out in turn"
    )
    policy: Policy = LabelPolicy.of(*learned[:3], task.class_names, task.reads, task.encoder)
    assert isinstance(policy, LabelPolicy)
    if trial["beats_uniform"] and (counted := cases(pool, policy)):
        about |= {
            "cases": counted,
            "lessons": lessons(policy, counted),
            "finding": "The policy won: "
            + "the labels that it disputed were mostly wrong, and " * trial["finds_mistakes"]
            + f"{scores}.",
        }
    else:
        policy = find_method(DEFAULT).policy or policy
        twins, corrected = task.trusted.twins, task.trusted.corrected
        hint = "More trusted rows may show more." if corrected or not twins else "No checked label was wrong."
        about["trial"] = trial | {"beats_uniform": False}
        about["finding"] = (
            f"Changing labels did not clearly help ({scores}), so the saved policy is {DEFAULT}. {hint}"
        )
    return replace(policy, about=about | {"seconds": round(time.perf_counter() - start, 2), "workers": 1})


def search_and_save(
    task: LabelTask,
    path: Path | None,
    seed: int,
    asked: bool,
    resume: bool,
    overwrite: bool,
    progress: Progress,
) -> Policy | None:
    """Unless the user `asked` for this search, return None when it has not won, and write nothing."""
    if task.objection:
        if asked:
            raise NdfError(task.objection)
        return None
    with files.claim(path and path.parent, f".{path and path.name}{files.LOCK}"):
        if path and resume and not overwrite and path.is_file():
            finished = load_policy(path)
            if not asked and "dev_fingerprint" not in finished.about:
                return None
            checkpoints.require_same(finished.about, task.settings(seed), f"the search for {path}")
            progress.say(f"The search for {path} has already finished.")
            return finished
        if path:
            files.refuse_existing(path, overwrite, is_policy)
            files.refuse_existing(policy_report(path), overwrite, is_page)
        policy = learn_from_trusted(task, seed, progress)
        if not asked and not isinstance(policy, LabelPolicy):
            progress.say(
                "The validation split shows nothing to drop or relabel, so the usual search follows."
            )
            return None
        if path:
            save_policy(policy, path)
            write_label_report(policy_report(path), policy)
    return policy
