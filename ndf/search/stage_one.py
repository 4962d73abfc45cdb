"""Stage one learns a policy from episodes on a subset, checks it, and saves it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ndf import checkpoints, files, seeds
from ndf.data.dataset import Data
from ndf.data.loading import as_data
from ndf.data.splits import stratified
from ndf.data.trusted import Trusted
from ndf.devices import find_device
from ndf.errors import Diverged, NdfError
from ndf.policy.file import save_policy
from ndf.policy.policy import MODES, Policy
from ndf.progress import SILENT, Progress
from ndf.ranks import joined, restarted
from ndf.report.page import is_page
from ndf.report.pages import policy_report, write_policy_report
from ndf.search import own_model
from ndf.search.against_trusted import search_and_save
from ndf.search.config import SearchConfig
from ndf.search.goal import data_goal, own_goal
from ndf.search.jobs import Jobs
from ndf.search.learning import Search
from ndf.search.rewards import REWARDS
from ndf.selectors.methods import Method, is_policy, load_policy
from ndf.training import tensorboard
from ndf.training.preparation import prepare
from ndf.training.runs import Run, renumber
from ndf.training.setup import RunConfig, Setup
from ndf.training.sources import TensorSource
from ndf.training.workers import Workers, worker_count

MIN_SUBSET = 32
MAX_WORKERS = 8


def train_policy(
    data: Data | str | Path | Callable[[], nn.Module],
    dataset: Any = None,
    *,
    dev: Any = None,
    encoder: str | Path | None = None,
    out: str | Path | None = None,
    distributed: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    log_to_tensorboard: bool = False,
    progress: Progress = SILENT,
    **options: Any,
) -> Policy:
    """Return the learned policy, or else its start or keep-everything. `policy.about` says which.

    Call it as `train_policy(data)` for one of our learners, or as `train_policy(make_model, dataset)` for
    your own. The other keywords are the fields of `SearchConfig`, of `RunConfig` (which describes the run
    that the policy is for), and for your own model of `OwnModel`.

    `dev` holds rows whose labels you trust: a file, or for your own model a data set. With it, the default
    search learns which examples to drop or relabel, and any other search takes its rewards from those rows.
    """
    own = own_model.OwnModel(**_taken(options, own_model.OwnModel))
    config, run = SearchConfig(**_taken(options, SearchConfig)), RunConfig(**options)
    if resume and out is None:
        raise NdfError("resume needs the policy's path as out")
    if not callable(data) and (dataset is not None or own != own_model.OwnModel()):
        names = ", ".join(field.name for field in fields(own))
        raise NdfError(f"a data set, {names} go with a function that makes your model, as the first argument")
    device, resume = find_device(run.device), resume or (distributed and restarted())
    if callable(data):
        goal = own_goal(dataset, dev, encoder, own, config)
    else:
        goal = data_goal(data := as_data(data), dev, encoder, config, device, progress)
    if out is not None:
        files.refuse_inputs([Path(out), policy_report(Path(out))], goal.paths)

    with joined(device, distributed) as ranks:
        path = Path(out) if out is not None and ranks.first else None
        if goal.task:
            asked = dev is not None or encoder is not None
            found = ranks.ask_first(
                partial(search_and_save, goal.task, path, config.seed, asked, resume, overwrite, progress)
            )
            if found:
                return found
        loaded = rows = None
        measure = "balanced accuracy" if REWARDS[str(config.reward)].balanced else "accuracy"
        if callable(data):
            setup, examples, about = own_model.prepare(data, dataset, own, run, config.subset, config.seed)
            examples, checked = (examples, None) if dev is None else own_model.with_dev(data, examples, dev)
            if examples.own.metric or examples.own.loss:
                if measure != "accuracy":
                    raise NdfError(
                        "the balanced reward replaces plain accuracy; "
                        "with your own loss or metric, balance the metric"
                    )
                measure = "metric"
            search, fingerprint = Search(config, setup, examples, measure, checked), examples.fingerprint()
        else:
            loaded, setup = prepare(goal.data or data, run, progress, ranks)
            setup, rows = _built_in(loaded, setup, run, config, goal.trusted)
            about, subset = loaded.describe(), loaded.train.take(rows)
            trusted = loaded.train.take(goal.trusted.rows) if goal.trusted else None
            judged = TensorSource(trusted) if trusted else None
            search = Search(config, setup, TensorSource(subset), measure, judged)
            fingerprint = subset.fingerprint() + (trusted.fingerprint() if trusted else "")
        if len(search.subset) < MIN_SUBSET:
            raise NdfError(
                f"stage one needs a subset of at least {MIN_SUBSET} examples, not {len(search.subset)}"
            )
        settings, start = (
            {"data": about, "data_fingerprint": fingerprint, **_settings(search)},
            search.start(),
        )
        if out is not None and start:
            files.refuse_inputs([Path(out), policy_report(Path(out))], [start.source])

        checkpoint = checkpoints.Checkpoint(
            path and Path(f"{path}.checkpoint.ndf"), settings, f"the search for {out}"
        )
        with files.claim(path and path.parent, f".{path and path.name}{files.LOCK}"):
            earlier = ranks.ask_first(lambda: _earlier_work(path, checkpoint, resume, overwrite))
            if isinstance(earlier, Policy):
                progress.say(f"The search for {out} has already finished.")
                return earlier
            progress.say(
                f"Learning {MODES[settings['mode']]} for {about['name']} by {config.algorithm}: "
                f"{settings['episodes_asked']:,} episodes of {settings['episode_learner']} "
                f"on {len(search.subset):,} examples{', continuing' if earlier else ''}."
            )
            count = worker_count(
                config.workers or (1 if ranks.count > 1 else None), setup.device, MAX_WORKERS
            )
            with (
                tensorboard.scalars(
                    Path(f"{path}.tensorboard") if path and log_to_tensorboard else None
                ) as log,
                Workers(count, search.episodes()) as pool,
                checkpoint.discarded_on(Diverged),
            ):
                policy = search.run(Jobs(pool, ranks, checkpoint, earlier, progress), settings)
                for number, value in enumerate(policy.about["returns"]):
                    log("return", value, number)
            if path:
                save_policy(policy, path)
                write_policy_report(path, loaded, policy, _sample_selection(search, loaded, rows, policy))
                checkpoint.discard()
    return policy


def _taken(options: dict[str, Any], config: type) -> dict[str, Any]:
    """Remove and return the options that are fields of this dataclass."""
    return {field.name: options.pop(field.name) for field in fields(config) if field.name in options}


def _built_in(
    data: Data, setup: Setup, run: RunConfig, config: SearchConfig, trusted: Trusted | None
) -> tuple[Setup, Tensor]:
    """Return the setup of an episode, and the rows of the subset."""
    setup = setup.changed(epochs=run.epochs or min(setup.recipe.epochs, setup.learner.episode_epochs))
    rows = (trusted.labels < 0).nonzero()[:, 0] if trusted else torch.arange(len(data.train))
    size = min(config.subset or setup.learner.subset, len(rows))
    return setup, rows[stratified(data.train.labels[rows], size, seeds.derive(config.seed, "subset"))[0]]


def _settings(search: Search) -> dict[str, Any]:
    """Return everything about the search that a resumed one must share."""
    config, setup, start, plan = search.config, search.setup, search.start(), search.plan()
    return {
        "reads": setup.learner.reads,
        **setup.describe(),
        **{
            name: getattr(config, name)
            for name in ("mode", "signal", "algorithm", "reward", "checks", "discount", "seed")
        },
        "start": start and start.name,
        "start_fingerprint": start and start.identity(),
        "episode_learner": "a proxy" if search.uses_proxy else setup.learner.name,
        "episodes_asked": plan.episodes,
        "together": plan.group_size,
        "subset": len(search.subset),
        "target_asked": config.target,
        "device": setup.device.type,
    }


def _earlier_work(
    path: Path | None, checkpoint: checkpoints.Checkpoint, resume: bool, overwrite: bool
) -> Any:
    """Return the state of an interrupted search to continue, a finished policy, or None for a new start."""
    saved = checkpoint.load(resume, overwrite)
    if path and not saved and resume and not overwrite and path.is_file():
        finished = load_policy(path)
        checkpoint.require_same(finished.about)
        return finished
    if path:
        files.refuse_existing(path, overwrite or bool(saved), is_policy)
        files.refuse_existing(policy_report(path), overwrite or bool(saved), is_page)
    return saved


def _sample_selection(
    search: Search, data: Data | None, rows: Tensor | None, policy: Policy
) -> dict[str, Any] | None:
    """Record what the policy keeps in one more run on the subset, for the report."""
    if policy.keeps_everything or data is None or rows is None:
        return None
    setup = search.setup.reference(len(rows), search.setup.style) if search.uses_proxy else search.setup
    run = Run(setup, data.train.take(rows), Method("the policy", policy), search.config.seed)
    with suppress(Diverged):
        run.training.run_to(run.training.steps)
    selection = run.selection()
    return selection and renumber(selection, rows)
