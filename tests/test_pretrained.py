import csv
import json
import pickle
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from helpers import COLOURS, cli, picture, refused, same_weights, write_split
from PIL import Image
from safetensors.torch import load_file, save_file

import ndf
from ndf import Classifier
from ndf.data.reading import memory
from ndf.data.stored_images import StoredImages
from ndf.selectors.methods import UNIFORM
from ndf.training.loop import Training
from ndf.training.preparation import prepare
from ndf.training.runs import Run
from ndf.training.setup import RunConfig

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "awful", "great", "the", "film", "!", "?"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
QUICK = {"epochs": 6, "lr": 0.004, "batch_size": 16, "device": "cpu"}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("ndf.report.page.Page.plot", lambda *_: None)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    transformers.set_seed(0)
    transformers.BertTokenizer({word: n for n, word in enumerate(WORDS)}).save_pretrained(folder / "bert")
    config = transformers.BertConfig(
        vocab_size=len(WORDS), max_position_embeddings=80, initializer_range=0.2, **SIZES
    )
    transformers.BertModel(config).save_pretrained(folder / "bert")
    config = transformers.ViTConfig(image_size=16, patch_size=8, **SIZES)
    transformers.ViTModel(config).save_pretrained(folder / "vit")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder / "vit")
    timm.models.save_for_hf(timm.create_model("test_resnet"), folder / "resnet", safe_serialization=True)
    return folder


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Only the place of a punctuation mark gives the class, which the built-in learners' words leave out."""
    folder, dice = tmp_path_factory.mktemp("pairs"), np.random.default_rng(0)
    for split, size in (("train", 160), ("test", 20)):
        texts = [[" ".join(dice.choice(WORDS[5:9], dice.integers(1, 4))) for _ in "ab"] for _ in range(size)]
        for row, pair in enumerate(texts):
            pair[row % 2] += " !"
        first, second = zip(*texts, strict=True)
        write_split(folder, split, {"a": first, "b": second, "label": ["first", "second"] * (size // 2)})
    return ndf.load_data(folder, inputs=["a", "b"])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for row in range(60):
        (folder / COLOURS[row % 3]).mkdir(exist_ok=True)
        picture(row % 3, row, side=100).crop((0, 0, 100, 90)).save(folder / COLOURS[row % 3] / f"{row}.png")
    return folder


@pytest.fixture(scope="module")
def text_run(models, text_folder, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "run"
    options = QUICK | {"epochs": 8, "learner": f"hf:{models / 'bert'}", "max_length": 70}
    result = ndf.apply_policy(text_folder, "uniform", run, **options)
    assert result["test_accuracy"] == 1 and result["settings"]["group_by_length"]
    return run


def agrees_with_the_pipeline(run, task, theirs, ours, **options):
    """The pipeline has no temperature, so its log-probabilities are ours times the temperature."""
    classifier, temperature = (
        Classifier(run),
        json.loads((run / "result.json").read_text())["temperature"],
    )
    answers = transformers.pipeline(task, str(run / "model"))(theirs, top_k=9, **options)
    scores = [{each["label"]: each["score"] for each in answer} for answer in answers]
    expected = (
        torch.tensor([[*map(row.get, classifier.classes)] for row in scores]).log() / temperature
    ).softmax(1)
    np.testing.assert_allclose(classifier.probabilities(ours), expected, atol=2e-3)


def test_the_saved_model_is_the_librarys_own_and_needs_no_other_file(text_run, models):
    texts = ["the film " * 50 + "awful", "great", "", "Awful!", "the great film"]
    hidden = (models / "bert").rename(models / "hidden")
    try:
        agrees_with_the_pipeline(text_run, "text-classification", texts, texts, truncation=True)
    finally:
        hidden.rename(models / "bert")
    assert not (text_run / "model.safetensors").exists()


def test_a_pair_is_read_as_a_pair_by_the_models_own_tokeniser(models, pairs, tmp_path):
    options = QUICK | {"epochs": 20, "learner": f"hf:{models / 'bert'}"}
    assert ndf.apply_policy(pairs, "uniform", tmp_path, **options)["test_accuracy"] > 0.9
    given = [("great ! film", "the"), ("film", "awful !")]
    theirs = [{"text": first, "text_pair": second} for first, second in given]
    agrees_with_the_pipeline(tmp_path, "text-classification", theirs, given)


def test_a_vision_transformer_is_saved_for_the_size_that_it_trained_on(models, photos, tmp_path):
    result = ndf.apply_policy(photos, out=tmp_path, learner=f"hf:{models / 'vit'}", image_size=80, **QUICK)
    assert result["test_accuracy"] == 1
    images = [picture(0, side=30), picture(1, side=120), picture(2).convert("L")]
    agrees_with_the_pipeline(tmp_path, "image-classification", images, images)


def test_timm_opens_the_saved_model_with_its_own_transforms(models, image_folder, tmp_path):
    options = QUICK | {"epochs": 8, "learner": f"timm:{models / 'resnet'}", "image_size": 32}
    result = ndf.apply_policy(image_folder, "uniform", tmp_path, **options)
    assert result["test_accuracy"] == ndf.predict(tmp_path, image_folder)["accuracy"] == 1
    model = timm.create_model(f"local-dir:{tmp_path / 'model'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = [picture(colour, side=50).crop((0, 0, 50, 20)) for colour in range(3)]
    expected = (model(torch.stack([*map(transform, images)])) / result["temperature"]).softmax(1).detach()
    classifier = Classifier(tmp_path)
    np.testing.assert_allclose(classifier.probabilities(images), expected, atol=1e-4)
    assert model.pretrained_cfg["label_names"] == classifier.classes


def test_large_images_stay_on_disk_and_keep_their_detail(models, photos, tmp_path, monkeypatch):
    import datasets

    paths = sorted(photos.glob("*/*.png"))
    columns = {
        "img": [{"bytes": p.read_bytes(), "path": None} for p in paths],
        "label": [p.parent.name for p in paths],
    }
    write_split(tmp_path, "train", columns, {"img": datasets.Image(), "label": datasets.Value("string")})
    thumbnails = len(paths) * 64 * 58 * 3
    assert sum(path.stat().st_size for path in paths) > 2 * thumbnails
    monkeypatch.setattr(memory, "capacity", lambda: 1.1 * memory.COPIES * thumbnails)
    run = RunConfig(learner=f"hf:{models / 'vit'}", image_size=96)
    data, _ = prepare(ndf.load_data(tmp_path).take(torch.arange(1, 40, 2)), run)
    train = pickle.loads(pickle.dumps(data.train))
    assert isinstance(train.native, StoredImages) and len(pickle.dumps(train.native)) < 2000
    expected = Image.open(paths[data.names()[7]]).resize((96, 96))
    assert np.array_equal(train.take(torch.tensor([3, 7])).batch(torch.tensor([1]))[0], expected)

    monkeypatch.setenv("NDF_CACHE", str(paths[0] / "not a folder"))
    with pytest.raises(ndf.NdfError, match=r"cannot keep .* set NDF_CACHE"):
        prepare(ndf.load_data(tmp_path), run)


def test_a_resumed_run_has_the_weights_of_an_unbroken_one(models, pairs):
    data, setup = prepare(pairs, RunConfig(learner=f"hf:{models / 'bert'}", **QUICK | {"epochs": 1}))
    whole, resumed = (Training(setup, data.train, UNIFORM, seed=0) for _ in range(2))
    whole.run_to(3)
    resumed.load_state_dict(whole.state_dict(), setup.device)
    for training in (whole, resumed):
        training.run_to(training.steps)
    assert same_weights(whole.model, resumed.model)


def test_calibration_and_the_curve_cost_little_beside_the_training(models, tmp_path):
    for split in ("train", "test"):
        texts = [f"{WORDS[5 + row % 2]} {row}" for row in range(1000)]
        write_split(tmp_path, split, {"text": [f"{text} " * 2 for text in texts], "label": [0, 1] * 500})
    run = RunConfig(learner=f"hf:{models / 'bert'}", **QUICK | {"epochs": 0.1})
    data, setup = prepare(ndf.load_data(tmp_path), run)
    run = Run.calibrated(setup, data, UNIFORM, seed=0)
    assert run.rehearse is None and len(run.held) == 50
    assert [point["test_examples"] for point in run.curve(data.load_test(), points=2)] == [200, 1000]


def test_stage_one_and_compare_take_a_pretrained_learner(models, text_folder, monkeypatch):
    monkeypatch.setattr("ndf.comparison.training_runner.MAX_TUNING_REPEATS", 1)
    options = {"learner": f"hf:{models / 'bert'}", "epochs": 0.5, "batch_size": 50, "workers": 1}
    policy = ndf.train_policy(text_folder, episodes=2, **options)
    assert policy.about["trial"]["learner"] == options["learner"]
    result = ndf.compare(text_folder, "rho-loss", seeds=1, control_limit=1, **options)
    assert result["settings"]["max_length"] == 80 and len(result["rows"]) == 2


@pytest.mark.parametrize("command", ["apply-policy", "train-policy", "compare"])
def test_each_command_takes_the_learners_options(command, text_folder, tmp_path, monkeypatch):
    def stop(_, run):
        raise ndf.NdfError(f"got {run.image_size}, {run.max_length}, {run.group_by_length}")

    monkeypatch.setattr("ndf.training.preparation.make_setup", stop)
    given = (
        command,
        text_folder,
        "--out",
        tmp_path / "out",
        *("--policy", "general") * (command == "compare"),
    )
    assert "got None, None, True" in refused(*given)
    assert "got 9, 7, False" in refused(*given, "--image-size", 9, "--max-length", 7, "--no-group-by-length")


@pytest.mark.cuda
@pytest.mark.parametrize("model", ["bert", "vit"])
def test_a_pretrained_learner_runs_on_a_gpu(model, models, text_folder, photos, tmp_path):
    data = text_folder if model == "bert" else photos
    options = QUICK | {"device": "cuda", "epochs": 1, "learner": f"hf:{models / model}"}
    assert ndf.apply_policy(data, "uniform", tmp_path, **options)["settings"]["device"] == "cuda"
    assert ndf.predict(tmp_path, data, device="cuda")["accuracy"] is not None


def test_overwriting_replaces_only_what_ndf_wrote(text_run, models, text_folder, tmp_path):
    run = shutil.copytree(text_run, tmp_path / "run")
    again = ("apply-policy", text_folder, "--epochs", 1, "--out", run, "--overwrite", "--learner")
    assert "is an input" in refused(*again, f"hf:{run / 'model'}")
    (run / "model" / "README.md").write_text("mine")
    assert "did not write" in refused(*again, f"hf:{models / 'bert'}")
    assert cli(*again, "bag").exit_code == 0
    assert [path.name for path in (run / "model").iterdir()] == ["README.md"]
    (run / "model" / "README.md").unlink()
    assert cli(*again, f"hf:{models / 'bert'}").exit_code == 0 and not (run / "model.safetensors").exists()
    assert len(list(csv.DictReader(cli("predict", run, text_folder).stdout.splitlines()))) == 40


def test_a_models_code_is_never_run(models, text_folder, tmp_path):
    folder = shutil.copytree(models / "bert", tmp_path / "model")
    (folder / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = dict.fromkeys(("AutoConfig", "AutoModelForSequenceClassification"), "mine.Mine")
    (folder / "config.json").write_text(json.dumps(config | {"attn_implementation": "someone/kernel"}))
    data, run = ndf.load_data(text_folder), RunConfig(learner=f"hf:{folder}")
    assert prepare(data, run)[1].build_model(0).model.config._attn_implementation == "sdpa"
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "mine"}))
    with pytest.raises(ndf.NdfError, match="custom code"):
        prepare(data, run)
    assert not (tmp_path / "ran").exists()


def test_a_run_whose_model_lost_its_head_is_refused(text_run, tmp_path):
    path = shutil.copytree(text_run, tmp_path / "run") / "model" / "model.safetensors"
    save_file({name: each for name, each in load_file(path).items() if "classifier" not in name}, path)
    with pytest.raises(ndf.NdfError, match="no weights for classifier"):
        Classifier(tmp_path / "run")


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("text_folder", {"learner": "hf:./absent"}, "neither a model nor a folder"),
        ("text_folder", {"learner": "hf:vit"}, "cannot classify texts"),
        ("text_folder", {"learner": "timm:resnet"}, "cannot read texts"),
        ("text_folder", {"learner": "hf:bert", "max_length": 81}, "from 5 to 80"),
        ("text_folder", {"learner": "hf:bert", "image_size": 32}, "--image-size goes with images"),
        ("text_folder", {"max_length": 8}, "a pretrained learner"),
        ("table_file", {"learner": "hf:bert"}, "cannot read tables"),
        ("image_folder", {"learner": "hf:bert"}, "cannot classify images"),
        ("image_folder", {"learner": "timm:absent"}, "Unknown model"),
        ("image_folder", {"learner": "timm:resnet", "image_size": 2}, "at least 8"),
    ],
)
def test_bad_requests_are_refused(source, options, cause, models, request, monkeypatch):
    monkeypatch.chdir(models)
    with pytest.raises(ndf.NdfError, match=cause):
        ndf.apply_policy(request.getfixturevalue(source), **options)
