"""Episodes a second on one core: proxy episodes in a batch, against episodes of the real learner."""

from typing import Any

from benchmarks.common import Result, chosen, load, record, recorded
from benchmarks.markdown import command, table, titled
from ndf.data.dataset import Data
from ndf.devices import clock, threads
from ndf.report.tables import duration
from ndf.search.config import SearchConfig
from ndf.search.episodes import ProxyEpisodes
from ndf.search.learning import Search
from ndf.selectors.methods import DEFAULT, find_method
from ndf.training.setup import RunConfig, Setup, make_setup
from ndf.training.sources import TensorSource

WORKS = ("mnist", "cifar10", "imdb", "adult", "digits")


def make_search(data: Data, setup: Setup, **options: Any) -> Search:
    subset = TensorSource(data.train.sample(setup.learner.subset, 0))
    return Search(SearchConfig(**options), setup, subset, "accuracy")


def episodes_a_second(data: Data, setup: Setup, groups: int = 3) -> Result:
    """Time some groups of proxy episodes, and as many single real ones. An untimed one warms each up."""
    search = make_search(data, setup)
    policy, together = search.first_policy(find_method(DEFAULT).policy), search.plan().group_size
    rates = {}
    with threads(1):
        start = clock(setup.device)
        episodes = search.episodes()
        preparation = clock(setup.device) - start
        proxy, real = episodes["search"], episodes["trial"]
        assert isinstance(proxy, ProxyEpisodes)
        for name, player, runs in (("proxy", proxy, together), ("real", real, 1)):
            player.play(policy, runs, groups, weighted=True)
            start = clock(setup.device)
            for seed in range(groups):
                player.play(policy, runs, seed, weighted=True)
            rates[name] = groups * runs / (clock(setup.device) - start)
    return {
        "data": data.name,
        "learner": setup.learner.name,
        "epochs": setup.recipe.epochs,
        "real_examples": len(search.subset) - len(search.subset) // 2,
        "proxy_examples": proxy.size,
        "together": together,
        "feature_seconds": preparation,
        **rates,
    }


def main() -> None:
    for work in chosen(WORKS, __doc__):
        data = load(work)
        record(
            f"episodes-{work}", episodes_a_second(data, make_setup(data, RunConfig(epochs=2, device="cpu")))
        )


def episode_table(measured: list[Result], *sources: Result) -> str:
    rows = [
        [
            row["data"],
            f"{row['learner']} on {row['real_examples']:,}, {row['epochs']:g} epochs",
            f"{row['real']:.2f}",
            f"{row['together']} together on {row['proxy_examples']:,}",
            f"{row['proxy']:.1f}",
            f"{row['proxy'] / row['real']:.1f}×",
            duration(row["feature_seconds"]),
        ]
        for row in measured
    ]
    header = [
        "data",
        "real episode",
        "a second",
        "proxy episodes",
        "a second",
        "ratio",
        "fixed features, once",
    ]
    return table("Episodes a second from one CPU thread", header, rows, *sources)


def section() -> str:
    results = recorded(*(f"episodes-{work}" for work in WORKS))
    return titled("## Episodes together", f"{command('episodes')}.", [episode_table(results, *results)])


if __name__ == "__main__":
    main()
