"""Learn `general` or `general-losses` from random weights. Repeat the command to resume it.

Each task is one batch of episodes, rewarded by how far they lower the dev error and log-loss below those of a
twin that draws every example equally often. Evolution strategies turn the rewards into better outputs for the
states that the episodes met, and the network is fitted to those targets from the most recent tasks.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import ndf
from ndf import checkpoints, seeds
from ndf.devices import find_device
from ndf.policy import features
from ndf.policy.file import save_policy
from ndf.policy.network import NetworkPolicy
from ndf.policy.outcome import Outcome
from ndf.search.batched import run_batched, smooth_hits
from ndf.search.exploration import Perturbed, States, thinned
from ndf.selectors.learned import Decisions
from ndf.selectors.methods import DEFAULT, FOR_LOSSES
from ndf.training.workers import Workers, worker_count
from pipelines.tasks import Drawn, Sources, draw_large_task, draw_task, load_sources

NETWORKS = {"general": (features.MARGINS, 20, 24), "general-losses": (features.LOSSES, 10, 12)}
TASKS = 7600  # This is the length of a whole search. A shorter one stops part of the way through it.
# Real runs are larger than most tasks, so the search ends on many large ones. Their rewards are less noisy,
# which allows longer steps.
LARGE_FROM, LARGE_PER_ROUND, LARGE_STEP = 6000, 12, 2.5
PAIRS = 10
HARM = 3.0  # A loss against the twin counts this many times as much as a gain.
SHRINK = 0.02  # Outputs decay towards even rates, so that only what keeps paying stays.
RETREAT = 4.0  # Where the policy loses to the twin, its scores shrink by about this many times the loss.
NOISY_WEIGHT = 0.8  # Wrong labels give far larger rewards, which would drown those of clean data.
MOST_CHANGE = 3.0  # One task can ask for a change of at most this size.
DRAWS = 12  # The states of this many draws are kept from a task.
ROUND = 20  # This many tasks are played between two fits of the network.
FIT_STEPS, FIT_DRAWS, FIT_RATE = 150, 64, 0.004
# A fit would memorise the noise in a few hundred tasks. Weight decay prevents that, and fades as they grow.
DECAY, FIRST_MEMORY = 0.4, 300
JITTER = 0.25  # Noise of this size is added to the run's features, so that like runs get like policies.
SAVE_EVERY = 200  # tasks

Result = dict[str, Any]


def blank(name: str) -> NetworkPolicy:
    return NetworkPolicy.blank(*NETWORKS[name])


def costs(outcome: Outcome, drawn: Drawn) -> Tensor:
    """Return each run's dev error, log-loss and error averaged over the classes, as [3, runs]."""
    if drawn.kind == "regression":
        return outcome.loss.mean(1).expand(3, -1)
    misses, labels = 1 - smooth_hits(outcome), outcome.label[0]
    shares = 1 / labels.bincount()[labels]
    return torch.stack([misses.mean(1), outcome.loss.clamp(max=8).mean(1), misses @ shares / shares.sum()])


def log_costs(outcome: Outcome, drawn: Drawn) -> Tensor:
    return (costs(outcome, drawn).cpu() + 0.003).log()


def kept_draws(states: States, random: torch.Generator) -> Tensor:
    """Choose DRAWS of a task's draws. A short task repeats some."""
    return torch.randperm(DRAWS * len(states.run), generator=random)[:DRAWS] % len(states.run)


def reward(gains: Tensor, drawn: Drawn) -> Tensor:
    """Accuracy is the goal. Probabilities and rare classes must not suffer, but earn little by improving."""
    (error, log_loss, _), (_, worse_log_loss, worse_balance) = gains, gains.clamp(max=0)
    harm = (HARM - 1) * error.clamp(max=0) + worse_log_loss + 0.15 * drawn.imbalanced * worse_balance
    # Easy examples alone sharpen the probabilities. On a noisy task, that must not outweigh the error.
    return error + 0.15 * log_loss.clamp(max=0.1) + harm


def play(shared: tuple[Sources, torch.device], job: tuple[NetworkPolicy, int, bool, bool]) -> Result:
    """Play one task, and return some of its states with the change that their outputs should make."""
    (sources, device), (policy, seed, large, shuffled) = shared, job
    start, labelled, random = time.perf_counter(), "margin" in policy.features, seeds.generator(seed, "noise")
    drawn = (
        draw_large_task(sources, seed, device) if large else draw_task(sources, seed, not labelled, device)
    )
    perturbed, draws = Perturbed.of(policy, PAIRS, random), list[Decisions]()
    (outcome,) = run_batched(
        drawn.task,
        perturbed.with_controls(),
        2 * PAIRS + 2,
        seed,
        weighted=drawn.weighted,
        labelled=labelled,
        watch=lambda decisions: draws.append(thinned(decisions, random)),
    )
    logs = log_costs(outcome, drawn)
    gains = logs[:, -1:] - logs[:, :-1]
    rewards = reward(gains, drawn)
    rewards = rewards[torch.randperm(len(rewards), generator=random)] if shuffled else rewards
    states = States.of(draws[1:])  # The first draw comes before any outcome, so the policy cannot affect it.
    change = perturbed.improvement(rewards[:-1], states)
    scores = policy.outputs(states.examples, states.run)[:, 0]
    change[:, 0] += (RETREAT * rewards[-1].nan_to_num(0.0)).clamp(-1, 0) * (
        scores - scores.mean(1, keepdim=True)
    )
    change[:, 1] *= drawn.weighted
    kept = kept_draws(states, random)
    return {
        "examples": states.examples[kept],
        "run": states.run[kept],
        "change": change[kept] / max(1.0, float(change[:, 0].std()) / MOST_CHANGE) * LARGE_STEP**large,
        "weight": torch.full(
            (DRAWS,), (HARM if rewards[-1] < 0 else 1.0) * (NOISY_WEIGHT if drawn.noisy else 1)
        ),
        "kind": drawn.kind + " with wrong labels" * drawn.noisy,
        "gains": gains[:, -1].nan_to_num(0.0).tolist(),
        "seconds": time.perf_counter() - start,
    }


def fit_loss(errors: Tensor) -> Tensor:
    level = errors[:, 0].mean(1)  # An ordering ignores the level of a draw's scores.
    return errors[:, 0].var(1).mean() + 0.02 * level.square().mean() + 0.3 * errors[:, 1].square().mean()


class Search:
    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path, self.policy = name, path, blank(name)
        self.weights = self.policy.weights.clone().requires_grad_()
        self.optimizer = torch.optim.AdamW([self.weights], FIT_RATE, fused=True)
        self.history: list[Result] = []  # This has one entry for each task played.
        self.targets: dict[str, Tensor] = {}  # These come from the most recent tasks.
        if path.exists():
            saved = checkpoints.read(path)
            self.weights.data.copy_(saved["weights"])
            self.optimizer.load_state_dict(saved["optimizer"])
            self.history, self.targets = saved["history"], saved["targets"]

    def learn_from(self, results: list[Result], progress: float) -> None:
        """As the search goes on, it takes shorter steps and averages over more tasks."""
        step, memory = 0.8 - 0.35 * progress, round(FIRST_MEMORY + 0.3 * len(self.history))
        self.optimizer.param_groups[0]["weight_decay"] = DECAY * (FIRST_MEMORY / memory) ** 1.3
        self.history += [
            {name: result.pop(name) for name in ("kind", "gains", "seconds")} for result in results
        ]
        new = {name: torch.cat([result[name] for result in results]) for name in results[0]}
        scores, corrections = (
            (1 - SHRINK * step) * self.learned().outputs(new["examples"], new["run"])
            + step * new.pop("change")
        ).unbind(1)
        new["target"] = torch.stack(
            [(scores - scores.mean(1, keepdim=True)).clamp(-6, 4), corrections.clamp(-4, 4)], 1
        )
        self.targets = {
            name: torch.cat([self.targets.get(name, part[:0]), part])[-memory * DRAWS :]
            for name, part in new.items()
        }

        random, policy = seeds.generator(len(self.history), "fit"), self.policy.with_weights(self.weights)
        for done in range(FIT_STEPS):
            rows = torch.multinomial(self.targets["weight"], FIT_DRAWS, replacement=True, generator=random)
            run = self.targets["run"][rows]
            run[:, :-1] += JITTER * torch.randn(run[:, :-1].shape, generator=random)
            errors = policy.outputs(self.targets["examples"][rows], run) - self.targets["target"][rows]
            self.optimizer.param_groups[0]["lr"] = FIT_RATE * (1 - done / FIT_STEPS)
            self.optimizer.zero_grad()
            fit_loss(errors).backward()
            self.optimizer.step()

    def save(self) -> None:
        state = {"weights": self.weights.detach(), "history": self.history, "targets": self.targets}
        checkpoints.write(self.path, state | {"optimizer": self.optimizer.state_dict()})

    def learned(self) -> NetworkPolicy:
        tasks, episodes = len(self.history), len(self.history) * (2 * PAIRS + 2)
        about = {
            "ndf": ndf.__version__,
            "algorithm": "es",
            "episodes": episodes,
            "search_seconds": round(sum(task["seconds"] for task in self.history)),
            "finding": f"Learned from random weights, in {episodes:,} episodes on {tasks:,} tasks.",
        }
        return replace(self.policy, weights=self.weights.detach().clone(), about=about)

    def report(self) -> str:
        recent = self.history[-2 * SAVE_EVERY :]
        lines = [
            f"After {len(self.history):,} tasks, the mean cuts in error and log-loss on recent ones are:"
        ]
        for kind in sorted({task["kind"] for task in recent}):
            error, log_loss, _ = torch.tensor(
                [task["gains"] for task in recent if task["kind"] == kind]
            ).mean(0)
            lines.append(f"  {kind:28} {error:+.1%} {log_loss:+.1%}")
        return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NETWORKS)
    parser.add_argument("--tasks", type=int, default=TASKS)
    parser.add_argument("--folder", type=Path, default=Path("checkpoints/general"))
    parser.add_argument("--shuffled", action="store_true", help="shuffle each task's rewards, as a control")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    torch.set_num_threads(1)
    stem, device = given.name + "-shuffled" * given.shuffled, find_device(given.device)
    search = Search(given.name, given.folder / f"{stem}.ndf")
    with Workers(worker_count(given.workers, device, ROUND), (load_sources(), device)) as workers:
        while (done := len(search.history)) < given.tasks:
            policy = search.learned()
            large = LARGE_PER_ROUND * (done >= LARGE_FROM)
            jobs = [
                (policy, seeds.derive(0, given.name, done + n), n < large, given.shuffled)
                for n in range(ROUND)
            ]
            results = dict(workers.finished(play, jobs))
            search.learn_from([results[n] for n in range(ROUND)], min(1, done / LARGE_FROM))
            if len(search.history) % SAVE_EVERY == 0 or len(search.history) >= given.tasks:
                search.save()
                save_policy(search.learned(), given.folder / f"{stem}-{len(search.history)}.safetensors")
                print(search.report(), flush=True)
    policy, for_losses = search.learned(), given.folder / f"{FOR_LOSSES}.safetensors"
    # Learn that one first, and this will hold a copy of it.
    if given.name == DEFAULT and for_losses.exists():
        fallback = ndf.load_policy(for_losses)
        assert isinstance(fallback, NetworkPolicy)
        policy = replace(policy, fallback=fallback)
    save_policy(policy, given.folder / f"{stem}.safetensors")


if __name__ == "__main__":
    main()
