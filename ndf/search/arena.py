"""Where a search's episodes are run: on the workers and the ranks, unless the journal has them already."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ndf.ranks import ALONE, Ranks
from ndf.search.episodes import Episode, Rules, Trial, run_episodes
from ndf.search.journal import Journal
from ndf.training.workers import Workers


@dataclass
class Arena:
    workers: Workers
    rules: Rules
    tick: Callable[[], None] = lambda: None
    together: int = 1  # episodes in a cohort
    journal: Journal = field(default_factory=Journal)
    ranks: Ranks = ALONE
    played: list[Episode] = field(default_factory=list)

    def play(self, trials: Sequence[Trial]) -> list[Episode]:
        """Each trial's episode, in order. Which process ran it makes no difference."""
        size = self.together if self.rules.setup.learner.stackable else 1
        groups = [trials[start : start + size] for start in range(0, len(trials), size)]
        jobs = dict(zip(self.journal.numbers(len(groups)), groups, strict=True))
        results = {number: self.journal.kept[number] for number in jobs if number in self.journal.kept}
        for _ in range(sum(map(len, results.values()))):
            self.tick()

        def keep(number: int, episodes: list[Episode]) -> None:
            results[number] = episodes
            self.journal.add(number, episodes)
            for _ in episodes:
                self.tick()

        mine = [number for number in jobs if number not in results][self.ranks.rank :: self.ranks.count]
        for place, episodes in self.workers.finished(run_episodes, [(self.rules, jobs[n]) for n in mine]):
            keep(mine[place], episodes)
        for theirs in self.ranks.collect({number: results[number] for number in mine}):
            for number in theirs.keys() - results.keys():
                keep(number, theirs[number])
        episodes = [episode for number in jobs for episode in results[number]]
        self.played += episodes
        return episodes
