"""Stage one: learn a policy from episodes on a subset, check it, and save it."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ndf import checkpoints, files
from ndf.data.dataset import Data
from ndf.data.loading import as_data
from ndf.errors import NdfError, choose, require_positive
from ndf.progress import SILENT, Progress
from ndf.ranks import joined, restarted, use_own_gpu
from ndf.report.page import is_page
from ndf.report.pages import policy_report, write_policy_report
from ndf.search import es
from ndf.search.algorithms import ALGORITHMS
from ndf.search.arena import Arena
from ndf.search.episodes import Rules, train_size
from ndf.search.journal import Journal, journal_folder
from ndf.search.learning import learn
from ndf.search.own_model import OwnModel, dressed
from ndf.search.problem import Problem, built_in, sample_run
from ndf.search.rewards import REWARDS
from ndf.search.start import find_start
from ndf.selection.batches import Forward
from ndf.selection.policy import FLOORS, MODES, Policy
from ndf.selection.policy_file import is_policy, load_policy, save_policy
from ndf.training import tensorboard
from ndf.training.devices import find_device
from ndf.training.workers import Workers, worker_count

MIN_SUBSET = 32
WARM_EPISODES = 48
MOST_AT_ONCE = 2 * es.PAIRS  # workers, or episodes in a cohort


def train_policy(
    data: Data | str | Path | Callable[[], nn.Module],
    dataset: Any = None,
    *,
    out: str | Path | None = None,
    mode: str = "filter",
    algorithm: str = "es",
    signal: str = "remembered",
    start: str | Path | Policy | None = None,
    episodes: int | None = None,
    subset: int | None = None,
    discount: float = 0.99,
    reward: str | None = None,
    target: float | None = None,
    checks: int | None = None,
    proxy: bool = True,
    learner: str | None = None,
    recipe: str = "tuned",
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    optimizer: Callable[[Iterable[Tensor]], torch.optim.Optimizer] | None = None,
    loss: Callable[[Any, Any], Tensor] | None = None,
    metric: Callable[[Any, Any], Any] | None = None,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    forward: Forward | None = None,
    seed: int = 0,
    device: str = "auto",
    workers: int | None = None,
    together: int | None = None,
    distributed: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    log_to_tensorboard: bool = False,
    progress: Progress = SILENT,
) -> Policy:
    """Return the learned policy, or else its start or keep-everything; `policy.about` says which.

    Call it as `train_policy(data)` for one of our learners, or as `train_policy(make_model, dataset)`
    for your own. The learner's options describe the stage-two run that the policy is for.
    """
    reward = reward or choose(ALGORITHMS, algorithm, "algorithm").reward
    require_positive(episodes=episodes, subset=subset, checks=checks, together=together)
    _check_search(mode, algorithm, signal, reward, episodes, discount, target)
    if resume and out is None:
        raise NdfError("resume needs the policy's path as out")
    if distributed:
        use_own_gpu(find_device(device))

    own: dict[str, Any] = {
        "optimizer": optimizer,
        "loss": loss,
        "metric": metric,
        "collate_fn": collate_fn,
        "forward": forward,
    }
    if callable(data):
        if dataset is None or learner or recipe != "tuned":
            raise NdfError(
                "with a function that makes a model, pass a data set next, and no learner or recipe"
            )
        model = OwnModel(make_model=data, dataset=dataset, **own)
        problem = Problem(*dressed(model, subset, epochs, lr, batch_size, seed, device))
    elif dataset is not None or any(value is not None for value in own.values()):
        raise NdfError(
            f"a data set, {', '.join(own)} go with a function that makes your model, as the first argument"
        )
    else:
        options: dict[str, Any] = {
            "learner": learner,
            "recipe": recipe,
            "lr": lr,
            "batch_size": batch_size,
            "device": device,
        }
        problem = built_in(as_data(data), subset, seed, epochs, options)
    real, size = problem.real, len(problem.sample)
    if size < MIN_SUBSET:
        raise NdfError(f"stage one needs a subset of at least {MIN_SUBSET} examples, not {size}")
    if ALGORITHMS[algorithm].needs_logits and real.learner.gives_losses:
        raise NdfError(f"{algorithm}'s reward is a cross-entropy gradient; with your own loss, use es")
    if REWARDS[reward].balanced and real.learner.metric:
        raise NdfError(
            "the balanced reward replaces plain accuracy; with your own loss or metric, balance the metric"
        )
    setup = real.proxy(train_size(size)) if proxy and real.learner.proxy else real
    rules = Rules(setup=setup, reward=reward, checks=checks or REWARDS[reward].checks, discount=discount)
    begun = find_start(start, real, algorithm)
    if out is not None:
        read = [*(problem.data.paths if problem.data else ()), begun and begun.source]
        files.refuse_inputs([Path(out), policy_report(Path(out))], read)
    settings = {
        "data": problem.about,
        "data_fingerprint": problem.sample.fingerprint(),
        "reads": real.learner.reads,
        **real.describe(),
        "mode": mode,
        "signal": signal,
        "algorithm": algorithm,
        "start": begun and begun.name,
        "start_fingerprint": begun and begun.identity(),
        "episode_learner": setup.learner.name,
        "episodes_asked": episodes or (WARM_EPISODES if begun else real.learner.episodes),
        "subset": size,
        "reward": reward,
        "target_asked": target,
        "checks": rules.checks,
        "discount": discount,
        "seed": seed,
        "device": real.device.type,
    }

    with joined(real.device, distributed) as ranks:
        settings["together"] = together or (
            1 if real.device.type == "cpu" else -(-MOST_AT_ONCE // ranks.count)
        )
        path = Path(out) if out is not None and ranks.first else None
        with files.claim(path and path.parent, f".{path and path.name}{files.LOCK}"):
            journal, resume = Journal(path and journal_folder(path)), resume or (distributed and restarted())
            finished, journal.kept = ranks.ask_first(
                lambda: (_open(path, journal, settings, resume, overwrite), journal.kept)
            )
            if finished:
                progress.say(f"The search for {out} has already finished.")
                return finished
            progress.say(
                f"Learning {MODES[mode]} for {problem.about['name']} by {algorithm}: "
                f"{settings['episodes_asked']} episodes of {setup.learner.name} on {size:,} examples"
                + (f", continuing after {sum(map(len, journal.kept.values()))}." if journal.kept else ".")
            )
            count = worker_count(workers or (1 if ranks.count > 1 else None), real.device, MOST_AT_ONCE)
            with (
                tensorboard.scalars(
                    Path(f"{path}.tensorboard") if path and log_to_tensorboard else None
                ) as log,
                Workers(count, problem.sample.to(real.device)) as pool,
            ):
                arena = Arena(pool, rules, together=settings["together"], journal=journal, ranks=ranks)
                policy = learn(arena, real, begun.learned if begun else None, settings, progress)
                for number, value in enumerate(policy.about["returns"]):
                    log("return", value, number)
            if path:
                save_policy(policy, path)
                write_policy_report(path, problem.data, policy, sample_run(setup, problem, policy, seed))
                journal.discard()
    return policy


def _check_search(
    mode: str,
    algorithm: str,
    signal: str,
    reward: str,
    episodes: int | None,
    discount: float,
    target: float | None,
) -> None:
    scoring, chosen = choose(REWARDS, reward, "reward"), choose(ALGORITHMS, algorithm, "algorithm")
    choose(FLOORS, signal, "signal")
    choose(MODES, mode, "mode")
    if mode != "filter" and chosen.cannot_order:
        raise NdfError(
            f"{algorithm} cannot learn --mode {mode}: {chosen.cannot_order}; use es, actor-critic or ppo"
        )
    if episodes == 1:
        raise NdfError("--episodes must be at least 2")
    if not 0 <= discount <= 1:
        raise NdfError(f"--discount must be from 0 to 1, not {discount}")
    if target is not None and not (scoring.needs_target and 0 < target <= 1):
        raise NdfError("--target is a dev accuracy from 0 to 1, and goes with --reward speed")


def _open(
    path: Path | None, journal: Journal, settings: dict[str, Any], resume: bool, overwrite: bool
) -> Policy | None:
    """The finished policy, if `resume` finds one; otherwise the journal is made ready."""
    if path and not (resume and journal.interrupted):
        if resume and not overwrite and path.is_file():
            finished = load_policy(path)
            checkpoints.require_same(finished.about, settings, f"the search for {path}")
            return finished
        files.refuse_existing(path, overwrite, is_policy)
        files.refuse_existing(policy_report(path), overwrite, is_page)
    journal.open(settings, resume, overwrite)
    return None
