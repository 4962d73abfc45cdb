"""Every GPU figure. A call stops within its time limit; repeat it until it says that it has finished."""

import argparse
import signal
import sys
from functools import partial
from typing import Any

from benchmarks import episodes, learned, paper, sampler, speed, strict, transfer, trusted
from benchmarks.common import GENERAL, SEARCH, SMALL, Part, Results, device_for
from benchmarks.markdown import among, titled
from benchmarks.measuring import measure

MINUTES = 8.5
UNFINISHED = 3  # This is the exit status of a call that ran out of time.

# These parts need a GPU, and their minutes are guesses for an H100.
RESNET18 = {"learner": "resnet18", "epochs": 60, "tuning_epochs": 6}
PARTS = {
    "gpu-speed": Part(partial(speed.throughputs, speed.ON_A_GPU, on_gpu=True), 1, ()),
    "gpu-share": Part(partial(speed.shares, on_gpu=True), 0.5),
    "gpu-episodes": Part(partial(episodes.measure, on_gpu=True), 0.5, (GENERAL, SEARCH)),
    "gpu-compiled": Part(partial(speed.throughputs, speed.ON_A_GPU, on_gpu=True, compiled=True), 6, ()),
    "gpu-paper": Part(
        partial(paper.measure, "cifar10", ("general", paper.SELF_PACED), 4, learner="resnet32", epochs=20),
        20,
        (GENERAL, SEARCH),
    ),
    "gpu-resnet18": strict.part(strict.Standing("cifar10", RESNET18, strict.BOTH, 1.5, 1), 60),
    "gpu-sampler": Part(partial(sampler.measure, "resnet18", 80_000), 200, sampler.USES),
}
# The most valuable come first. The parts that download a pretrained model are left to `python -m benchmarks`.
ORDER = (
    *("gpu-speed", "gpu-share", "gpu-episodes", "cifar10", "cifar10-controls", "cifar10-long"),
    *("cifar10-blank", "cifar10n-trusted"),
    *("cifar10-sampler", "cifar10-paper", "gpu-compiled", "gpu-paper", "gpu-resnet18", "gpu-sampler"),
)


class OutOfTime(BaseException):
    pass


def section(results: Results) -> str:
    blocks = [
        *map(speed.throughput_table, among(results, ["gpu-speed", "gpu-compiled"])),
        *map(speed.share_table, among(results, ["gpu-share"])),
        *map(episodes.episode_table, among(results, ["gpu-episodes"])),
        *strict.tables([("CIFAR-10", result) for result in among(results, ["gpu-resnet18"])]),
        paper.paper_table(among(results, ["gpu-paper"])),
        *map(sampler.sampler_table, among(results, ["gpu-sampler"])),
    ]
    return titled("## On a GPU", "`python -m benchmarks.gpu`.", blocks)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--small", action="store_true", help="a toy size, on any device; nothing is published"
    )
    parser.add_argument(
        "--minutes", type=float, default=MINUTES, help="the time limit, which one ResNet run must fit in"
    )
    given = parser.parse_args(arguments)
    if device_for("cifar10") != "cuda" and not given.small:
        parser.error("there is no CUDA GPU here; --small runs the same code on any device")

    def out_of_time(*_: Any) -> None:
        raise OutOfTime

    known = (
        PARTS | strict.PARTS | learned.PARTS | paper.PARTS | sampler.PARTS | transfer.PARTS | trusted.PARTS
    )
    token = SMALL.set(given.small)
    signal.signal(signal.SIGALRM, out_of_time)
    signal.setitimer(signal.ITIMER_REAL, 60 * given.minutes)
    try:
        failed = measure({name: known[name] for name in ORDER})
    except OutOfTime:
        print("Out of time. Repeat the command to continue.")
        return UNFINISHED
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        SMALL.reset(token)
    print(
        f"These parts failed: {', '.join(failed)}" if failed else "Finished. `make results` writes the page."
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
