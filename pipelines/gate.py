"""The last step in learning `general`: give even rates in the kinds of run where the policy does not pay.

The search leaves noise in the policy wherever there is nothing to gain, and a real learner can suffer from
it. So a small gate learns from the run's features where the policy beats its twin, and the policy is refitted
to its own scores times that gate. Repeat the command to resume it.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

import ndf
from ndf import checkpoints, seeds
from ndf.policy.file import save_policy
from ndf.policy.network import NetworkPolicy
from ndf.search.batched import run_batched
from ndf.search.exploration import Perturbed, States, thinned
from ndf.selectors.learned import Decisions
from ndf.training.workers import Workers, worker_count
from pipelines import general
from pipelines.tasks import Sources, draw_large_task, draw_task, load_sources

TASKS, LARGE_EVERY = 2400, 6
MOST_REWARD = 0.15  # Rewards are clamped, so that a few large gains cannot excuse many small losses.
GATE_WIDTH, GATE_STEPS, GATE_RATE = 16, 600, 0.02
SHARPNESS = 3.0  # The gate's log odds are multiplied by this, so that it is mostly open or shut.
FIT_STEPS, FIT_DRAWS, FIT_RATE = 8000, 128, 0.006

Played = dict[str, Tensor]


def play(sources: Sources, job: tuple[NetworkPolicy, int]) -> Played:
    """Play the policy and its twin on one task, and return some of the states, each with the reward."""
    policy, number = job
    seed = seeds.derive(0, "gate", number)
    drawn = (draw_task if number % LARGE_EVERY else draw_large_task)(sources, seed)
    random, draws = seeds.generator(seed, "noise"), list[Decisions]()
    runs = Perturbed.of(policy, 1, random).with_controls()
    both = replace(runs, noise=runs.noise[-2:], scale=runs.scale[-2:])
    (outcome,) = run_batched(
        drawn.task, both, 2, seed, weighted=drawn.weighted, watch=lambda d: draws.append(thinned(d, random))
    )
    ours, twins = general.log_costs(outcome, drawn).T
    states = States.of(draws[1:])
    kept = general.kept_draws(states, random)
    reward = general.reward(twins - ours, drawn).nan_to_num(0.0).repeat(general.DRAWS)
    return {"examples": states.examples[kept], "run": states.run[kept], "reward": reward}


def learn_gate(run: Tensor, reward: Tensor) -> nn.Module:
    """The gate gives a state log odds, which are positive where the policy's expected reward is."""
    torch.manual_seed(0)
    gate = nn.Sequential(nn.Linear(run.shape[1], GATE_WIDTH), nn.Tanh(), nn.Linear(GATE_WIDTH, 1))
    optimizer = torch.optim.AdamW(gate.parameters(), GATE_RATE, weight_decay=0.1)
    reward = reward.clamp(-MOST_REWARD, MOST_REWARD)
    for _ in range(GATE_STEPS):
        logits = gate(run + general.JITTER * torch.randn_like(run))[:, 0]
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, (reward > 0).float(), reward.abs()).backward()
        optimizer.step()
    return gate.requires_grad_(False)


def gated(policy: NetworkPolicy, played: Played) -> NetworkPolicy:
    gate, weights = learn_gate(played["run"], played["reward"]), policy.weights.clone().requires_grad_()
    optimizer = torch.optim.Adam([weights], FIT_RATE)
    for done in range(FIT_STEPS):
        rows = torch.randint(len(played["run"]), (FIT_DRAWS,))
        examples, run = played["examples"][rows], played["run"][rows]
        run[:, :-1] += general.JITTER * torch.randn_like(run[:, :-1])
        target = policy.outputs(examples, run)
        target[:, 0] *= (SHARPNESS * gate(run)).sigmoid()
        optimizer.param_groups[0]["lr"] = FIT_RATE * (1 - done / FIT_STEPS)
        optimizer.zero_grad()
        general.fit_loss(policy.with_weights(weights).outputs(examples, run) - target).backward()
        optimizer.step()
    return policy.with_weights(weights.detach())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path, help="a file from pipelines.general")
    parser.add_argument("out", type=Path)
    parser.add_argument("--tasks", type=int, default=TASKS)
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    torch.set_num_threads(1)
    policy, path = ndf.load_policy(given.policy), given.out.with_suffix(".ndf")
    assert isinstance(policy, NetworkPolicy)
    results = checkpoints.read(path)["results"] if path.exists() else []
    with Workers(worker_count(given.workers, seeds.CPU, given.tasks), load_sources()) as workers:
        while (done := len(results)) < given.tasks:
            jobs = [(policy, number) for number in range(done, min(done + general.SAVE_EVERY, given.tasks))]
            found = dict(workers.finished(play, jobs))
            results += [found[place] for place in sorted(found)]
            checkpoints.write(path, {"results": results})
            print(f"Played {len(results):,} tasks.", flush=True)
    played = {name: torch.cat([result[name] for result in results]) for name in results[0]}
    finding = f"{policy.about['finding']} It was then gated on {len(results):,} more tasks."
    save_policy(replace(gated(policy, played), about=policy.about | {"finding": finding}), given.out)


if __name__ == "__main__":
    main()
