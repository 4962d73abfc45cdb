import functools
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
from helpers import cli

import ndf

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", ["policies.md", "training.md", "compare.md"])
def test_the_commands_in_the_docs_run(page):
    (block,) = blocks(page, "sh")
    for line in block.splitlines():
        result = cli(*shlex.split(line)[1:])
        assert result.exit_code == 0 and result.stdout, result.stderr


def test_the_python_example_runs():
    (block,) = blocks("python.md", "python")
    exec(block, names := {})
    assert names["result"]["test_accuracy"] > 0.85 and len(names["standings"]["rows"]) == 3


@pytest.mark.parametrize("name", ["mnist", "cifar10", "imdb"])
def test_each_pipeline_runs_both_stages(name, image_folder, text_folder, monkeypatch, capsys):
    small = ndf.load_data(text_folder if name == "imdb" else image_folder)
    monkeypatch.setattr(ndf, "load_data", {name: small}.get)
    monkeypatch.setattr(
        ndf, "train_policy", functools.partial(ndf.train_policy, episodes=2, epochs=1, workers=1)
    )
    runpy.run_path(str(ROOT / "pipelines" / f"{name}.py"), run_name="__main__")
    assert "Test accuracy" in capsys.readouterr().out
    assert ndf.load_policy(f"checkpoints/{name}/policy.safetensors").about["episodes"] == 2


def test_the_demo_shows_the_policy_ahead_of_uniform():
    uniform, learned = json.loads(cli("demo", "--json").stdout)["rows"]
    assert len(learned["accuracies"]) >= 5 and learned["accuracy"] > uniform["accuracy"]


def test_the_results_page_is_what_the_result_files_give(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import page

    assert page.PAGE.read_text(encoding="utf-8") == page.page()
