"""Write docs/results.md and the README's plot from whichever results are stored."""

from benchmarks import (
    algorithms,
    costs,
    defaults,
    episodes,
    fine_tuning,
    gpu,
    learned,
    sampler,
    screening,
    sft,
    speed,
    standings,
    streams,
    suspects,
    timing,
    trainer,
    trainer_steps,
    transfer,
    trusted,
)
from benchmarks.common import DOCS

MEASUREMENTS = [
    trusted,
    standings,
    learned,
    transfer,
    algorithms,
    screening,
    suspects,
    sampler,
    defaults,
    fine_tuning,
    trainer,
    trainer_steps,
    sft,
    streams,
    speed,
    costs,
    episodes,
    timing,
    gpu,
]
INTRODUCTION = """\
# Results

`make results` writes this page from `benchmarks/results/`. Each section names the command that measured it;
run it from the repository's root on an idle machine, with the [data](data.md) in place.
[Comparing](compare.md) explains the protocols, the columns and the verdicts. Under each table is the last
commit that had changed `ndf/` when it was measured. Compare times only within a table."""


def page() -> str:
    sections = {module.__name__: module.section() for module in MEASUREMENTS}
    missing = "\n".join(f"- `python -m {name}`" for name, text in sections.items() if not text)
    unmeasured = missing and f"## Unmeasured\n\nThese commands have no stored result:\n\n{missing}"
    return "\n\n".join(filter(None, [INTRODUCTION, *sections.values(), unmeasured])) + "\n"


if __name__ == "__main__":
    (DOCS / "results.md").write_text(page(), encoding="utf-8")
    standings.draw_headline(DOCS / "headline.png")
