"""No command may replace or delete a file that it did not write."""

import shutil

import pytest
from helpers import cli, drop_easy, refused

import ndf
from ndf.policy.file import save_policy

QUICK = ("--epochs", 1, "--device", "cpu")
SEARCH = (*QUICK, "--episodes", 2, "--workers", 1)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def template(table_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    for name in (
        "data.csv",
        "mine/examples.csv",
        "mine/settings.json",
        "mine/plots/01-mine.png",
        "notes.html",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(table_file, folder / name)
    save_policy(drop_easy(), folder / "policy")
    ndf.apply_policy(table_file, "general", folder / "run", epochs=1)
    cli("predict", folder / "run", table_file, "--out", folder / "predicted.csv")
    return folder


@pytest.fixture
def project(template, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(template, tmp_path / "project"))
    (folder / "link").symlink_to("policy")
    return folder


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("apply-policy mine/examples.csv --out mine", "is an input"),
        ("apply-policy data.csv --out mine", "holds no run"),
        ("apply-policy data.csv --test mine/examples.csv --out mine/../mine", "is an input"),
        ("apply-policy data.csv --policy run/policy.safetensors --out run", "is an input"),
        ("apply-policy data.csv --policy randdrop:run --out run", "is an input"),
        ("predict run data.csv --out data.csv", "is an input"),
        ("predict run predicted.csv --out predicted.csv", "is an input"),
        ("predict run data.csv --out run/examples.csv", "did not write"),
        ("train-policy data.csv --out data.csv", "is an input"),
        ("train-policy data.csv --start link --out policy", "is an input"),
        ("train-policy data.csv --out run/model.safetensors", "did not write"),
        ("train-policy data.csv --out notes", "did not write"),
    ],
)
def test_overwrite_is_refused_for_inputs_and_for_files_of_the_users(project, command, cause):
    before = contents(project)
    assert cause in refused(*command.split(), "--overwrite") and contents(project) == before


def test_overwriting_a_run_keeps_what_the_user_added(project):
    cli("apply-policy", "data.csv", "--policy", "uniform", "--out", "run", "--overwrite", *QUICK)
    assert not (project / "run/policy.safetensors").exists() and len(contents(project / "run/plots")) == 1
    added = [project / "run" / name for name in ("policy.safetensors", "plots/01-mine.png", "sampler.json")]
    for path in added:
        shutil.copy("policy", path)
    again = ("apply-policy", "data.csv", "--out", "run", "--overwrite", *QUICK)
    assert "did not write run/policy.safetensors" in refused(*again)
    assert cli(*again, "--policy", "infobatch").exit_code == 0
    assert all(path.read_bytes() == (project / "policy").read_bytes() for path in added)


def test_a_search_keeps_the_users_files_beside_its_own(project):
    added = [project / name for name in ("policy.tensorboard/notes.txt", "policy.plots/01-mine.png")]
    for path in added:
        path.parent.mkdir()
        path.write_text("mine")
    assert cli("train-policy", "data.csv", "--out", "policy", "--overwrite", *SEARCH).exit_code == 0
    assert all(path.read_text() == "mine" for path in added)


def test_earlier_predictions_can_be_overwritten(project):
    assert cli("predict", "run", "data.csv", "--out", "predicted.csv", "--overwrite").exit_code == 0


def test_overlap_with_a_given_test_set_is_stated_beside_the_accuracy(project):
    (project / "test.csv").write_text("\n".join((project / "data.csv").read_text().splitlines()[:41]))
    said = cli("apply-policy", "data.csv", "--test", "test.csv", "--out", "new", *QUICK).stdout
    assert any("Test accuracy" in line and "40 test examples" in line for line in said.splitlines())


def test_an_edited_examples_table_and_a_foreign_sampler_log_are_kept(project):
    again = ("apply-policy", "data.csv", "--out", "run", "--overwrite", *QUICK)
    (project / "run/sampler.json").write_text("mine")
    assert "did not write run/sampler.json" in refused(*again, "--policy", "online-order")
    with (project / "run/examples.csv").open("a") as table:
        table.write("checked")
    assert "examples.csv has been edited" in refused(*again)
