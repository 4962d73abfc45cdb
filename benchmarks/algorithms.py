"""The search algorithms on MNIST, clean and noisy, with equal time for their episodes."""

from typing import Any

from benchmarks.common import WORK, Result, chosen, compared, kept, load, policy, record, recorded
from benchmarks.episodes import make_search
from benchmarks.markdown import command, gap, table, titled, unchecked
from ndf.checkpoints import Checkpoint
from ndf.progress import SILENT
from ndf.ranks import ALONE
from ndf.report.tables import NONE, data_name, duration
from ndf.search.algorithms import ALGORITHMS
from ndf.search.ascent import ascend
from ndf.search.jobs import Jobs
from ndf.training.setup import RunConfig, make_setup
from ndf.training.workers import Workers

CORE_SECONDS = 60
TIMED_EPISODES = 128
SEARCH: dict[str, Any] = {"mode": "filter", "start": "blank"}  # Every algorithm can learn this.
RUNS: dict[str, dict[str, Any]] = {"mnist": {"epochs": 2}, "mnist-noisy": {"epochs": 2, "lr": 0.075}}


def affordable(algorithm: str) -> int:
    """Time a short search on one core, and return the number of episodes that fit in CORE_SECONDS."""
    data = load("mnist")
    setup = make_setup(data, RunConfig(device="cpu", **RUNS["mnist"]))
    search = make_search(data, setup, algorithm=algorithm, episodes=TIMED_EPISODES, **SEARCH)
    plan, first = search.plan(), search.first_policy(None)
    jobs = Jobs(Workers(1, search.episodes()), ALONE, Checkpoint(None, {}, algorithm), None, SILENT)
    _, returns = ascend(jobs, ALGORITHMS[algorithm], search.rules, first, plan, False)
    return round(len(returns) * CORE_SECONDS / jobs.seconds)


def main() -> None:
    for work in chosen(RUNS, __doc__):
        episodes = {name: kept(f"affordable-{name}", affordable, name) for name in ALGORITHMS}
        paths = [
            policy(work, f"timed-{name}", algorithm=name, episodes=count, **SEARCH, **RUNS[work])
            for name, count in episodes.items()
        ]
        record(f"algorithms-{work}", compared(load(work), paths, WORK / work, seeds=5, **RUNS[work]))


def algorithm_table(result: Result) -> str:
    uniform, *others = result["rows"]
    rows = [["uniform", NONE, NONE, NONE, f"{100 * uniform['accuracy']:.2f}", NONE]] + [
        [
            search["policy"].partition("timed-")[2],
            f"{search['episodes']:,}",
            duration(search["seconds"]),
            f"{100 * (search['dev_accuracy'] - search['uniform_dev_accuracy']):+.2f}",
            f"{100 * row['accuracy']:.2f}" if "accuracy" in row else NONE,
            "keeps everything" if row["keeps_everything"] else gap(row),
        ]
        for row, search in zip(others, result["stage_one"], strict=True)
    ]
    run = "{learner}, {epochs:g} epochs".format(**result["settings"])
    title = f"{data_name(result['data'])}, {run}, {len(result['seeds'])} seeds, 95% intervals"
    header = [
        "algorithm",
        "episodes",
        "stage one",
        "gain in the final trial",
        "accuracy %",
        "against uniform",
    ]
    return table(title, header, rows, result)


def section() -> str:
    results = recorded(*(f"algorithms-{work}" for work in RUNS))
    introduction = (
        f"{command('algorithms')}. Each learns a filter from a blank start with one seed, in as many\n"
        "episodes as it gets through in the same time. Stage two follows the strict protocol."
    )
    return titled(
        "## The five algorithms", introduction, [*map(algorithm_table, results), unchecked(results)]
    )


if __name__ == "__main__":
    main()
