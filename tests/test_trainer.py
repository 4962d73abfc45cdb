import random
from types import SimpleNamespace

import datasets
import peft
import pytest
import torch
import transformers
from helpers import drop_easy, favour_hard, random_policy, same_weights
from torch import nn

import ndf
from ndf.integrations.task_losses import TaskLoss
from ndf.integrations.transformers import SelectingTrainer
from ndf.integrations.weighting import Weighting

pytestmark = pytest.mark.filterwarnings("ignore")


def tiny(task="classes"):
    transformers.set_seed(0)
    if task == "language":
        return transformers.GPT2LMHeadModel(
            transformers.GPT2Config(
                vocab_size=20, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
            )
        )
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=20, num_labels=1 if task == "number" else 2, **sizes)
    return (
        transformers.BertForTokenClassification
        if task == "tokens"
        else transformers.BertForSequenceClassification
    )(config)


def texts(task="classes"):
    dice = random.Random(0)
    ids = [[1 + row % 2, *dice.choices(range(3, 20), k=5)] for row in range(100)]
    labels = {
        "classes": [row % 2 for row in range(100)],
        "number": [row % 2 * 3.0 for row in range(100)],
        "language": ids,
        "tokens": [[-100, *(token % 2 for token in row[1:])] for row in ids],
        "multi-label": [[row % 2 * 1.0, 1.0] for row in range(100)],
    }
    return datasets.Dataset.from_dict({"input_ids": ids, "labels": labels[task], "unused": ["text"] * 100})


def trainer_for(folder, policy, task="classes", **options):
    settings = {
        "num_train_epochs": 4,
        "learning_rate": 0.01,
        "save_strategy": "no",
        "per_device_train_batch_size": 8,
    }
    args = transformers.TrainingArguments(
        folder, use_cpu=True, disable_tqdm=True, report_to="none", **settings | options
    )
    more = {"policy": policy} if policy else {}
    kind = SelectingTrainer if policy else transformers.Trainer
    return kind(tiny(task), args, train_dataset=texts(task), eval_dataset=texts(task), **more)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gradient_accumulation_steps": 3, "num_train_epochs": 7.5},
        {"max_steps": 47, "dataloader_num_workers": 1},
    ],
)
def test_the_trainer_takes_the_stock_trainers_steps_and_evaluates(options, tmp_path):
    stock, ours = (
        trainer_for(tmp_path, policy, eval_strategy="epoch", **options) for policy in (None, drop_easy())
    )
    assert ours.train().global_step == stock.train().global_step
    assert ours.batches.step == ours.batches.steps and ours.lr_scheduler.get_last_lr()[0] == 0
    losses, stock_losses = (
        [row["eval_loss"] for row in each.state.log_history if "eval_loss" in row] for each in (ours, stock)
    )
    assert len(losses) == len(stock_losses) > 3 and losses[-1] < 0.2


@pytest.mark.parametrize(("policy", "save_steps"), [(random_policy(), 9), (drop_easy("fresh", True), 14)])
def test_the_trainer_resumes_to_identical_weights(policy, save_steps, tmp_path):
    options = {"gradient_accumulation_steps": 2, "save_strategy": "steps", "save_steps": save_steps}
    whole, resumed = (trainer_for(tmp_path, policy, **options) for _ in range(2))
    whole.train()
    resumed.train(str(tmp_path / f"checkpoint-{save_steps}"))
    assert same_weights(resumed.model, whole.model) and resumed.batches.weights is not None


@pytest.mark.parametrize("task", ["classes", "number", "language", "tokens", "multi-label"])
def test_each_examples_loss_is_the_models_own(task, tmp_path):
    trainer = trainer_for(tmp_path, favour_hard(weighted=True), task, num_train_epochs=1)
    trainer.train()
    assert trainer.batches.weights is not None
    batch = {name: torch.tensor(texts(task)[name][:5]) for name in ("input_ids", "labels")}
    model = trainer.model.eval()
    alone = [model(**{name: value[[row]] for name, value in batch.items()}).loss for row in range(5)]
    torch.testing.assert_close(trainer.example_losses(model(**batch), batch), torch.stack(alone))


def test_the_trainer_selects_by_an_overridden_loss_beside_its_own_compute_loss(tmp_path):
    class Own(SelectingTrainer):
        def example_losses(self, outputs, inputs):
            seen.append(inputs["labels"])
            return 0.001 + 2.0 * inputs["labels"]

        def compute_loss(self, model, inputs, **_):
            labels = inputs.pop("labels")
            return nn.functional.cross_entropy(model(**inputs).logits, labels)

    seen = []
    Own(tiny(), trainer_for(tmp_path, None).args, train_dataset=texts(), policy=drop_easy()).train()
    assert len(seen) == 52 and torch.cat(seen[20:]).float().mean() > 0.85


SIZES = {
    "vocab_size": 20,
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, use_cache=False))


def bert(kind=transformers.BertForSequenceClassification):
    return kind(transformers.BertConfig(**SIZES, hidden_dropout_prob=0, attention_probs_dropout_prob=0))


def prompt_tuned():
    return peft.get_peft_model(llama(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3))


def llava():
    vision = transformers.CLIPVisionConfig(**SIZES, image_size=4, patch_size=2)
    return transformers.LlavaForConditionalGeneration(
        transformers.LlavaConfig(vision_config=vision, text_config=llama().config, image_token_index=0)
    )


def qwen2_vl():
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [1, 1, 2]}
    config = transformers.Qwen2VLConfig(
        text_config=SIZES | {"num_key_value_heads": 2, "rope_parameters": rope},
        vision_config={"depth": 1, "embed_dim": 8, "hidden_size": 16, "num_heads": 2},
    )
    return transformers.Qwen2VLForConditionalGeneration(config)


def bart(kind=transformers.BartForCausalLM):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    both = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    return kind(transformers.BartConfig(vocab_size=20, d_model=16, dropout=0, **both))


def mixtral():
    config = transformers.MixtralConfig(
        **SIZES, num_key_value_heads=2, num_local_experts=2, output_router_logits=True
    )
    return transformers.MixtralForCausalLM(config)


def examples(task):
    """Examples for a language model have different numbers of labels, and ragged ones differ in length."""
    rows = texts("language" if task in ("ragged", "column") else task).remove_columns("unused").to_list()[:16]
    for number, row in enumerate(rows):
        if task == "column":
            row["labels"] = [number % 2]
        elif task == "ragged":
            row["input_ids"] = row["labels"] = row["labels"][: 3 + number % 4]
        elif task == "language":
            row["labels"] = [-100] * (1 + number % 3) + row["labels"][1 + number % 3 :]
    return rows


class Recording(SelectingTrainer):
    """Its policy gives fixed weights. It records each batch, each outcome and the step's gradient."""

    WEIGHTS = torch.tensor([[0.0, 0.5, 1, 3], [2.3, 1, 0.25, 1]])

    def get_train_dataloader(self):
        batches = super().get_train_dataloader()
        observe, self.outcomes = batches.observe, []

        def weighted(*outcome):
            observe(*outcome)
            self.outcomes.append(outcome)
            return self.WEIGHTS[len(self.outcomes) - 1]

        batches.observe = weighted
        return batches

    def training_step(self, *arguments):
        loss = super().training_step(*arguments)
        self.gradient = gradient_of(self.model)
        return loss


def gradient_of(model):
    return torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])


def one_step(folder, make, task, kind=Recording, collate=transformers.default_data_collator, **options):
    """Take one step of two batches at a rate of zero. Return the trainer and the examples that it used."""
    torch.manual_seed(0)
    used, more = [], {name: options.pop(name) for name in ("compute_loss_func",) if name in options}
    step = {"max_steps": 1, "gradient_accumulation_steps": 2, "per_device_train_batch_size": 4}
    args = transformers.TrainingArguments(
        folder, use_cpu=True, disable_tqdm=True, save_strategy="no", learning_rate=0, **step, **options
    )

    def recording(rows):
        used.extend(rows)
        return collate(rows)

    trainer = kind(make(), args, recording, examples(task), policy="uniform", **more)
    trainer.train()
    return trainer, used


def alone(model, row):
    return model(**transformers.default_data_collator([row]))


def assert_weighted(trainer, losses, tolerance=1e-5):
    """The trainer's gradient must be that of the weighted sum of these losses."""
    trainer.model.zero_grad()
    (torch.stack(losses) @ Recording.WEIGHTS.flatten()).backward()
    wanted = gradient_of(trainer.model)
    assert (trainer.gradient - wanted).norm() < tolerance * wanted.norm()


def divisor(trainer):
    """The Trainer averages a step's two batches, unless the model's signature says that the model does."""
    return 4 if trainer.model_accepts_loss_kwargs else 8


COMPILED = {"torch_compile": True, "torch_compile_backend": "aot_eager"}


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("classes", {}),
        ("column", {}),
        ("multi-label", {}),
        ("classes", {"bf16": True}),
        ("classes", COMPILED),
    ],
)
def test_a_classifier_trains_on_the_weighted_loss(task, options, tmp_path):
    trainer, used = one_step(tmp_path, bert, task, **options)
    losses = [alone(trainer.model, row).loss / divisor(trainer) for row in used]
    assert_weighted(trainer, losses, 0.03 if "bf16" in options else 1e-5)
    assert (trainer.outcomes[0][1] is None) == (task == "multi-label")


@pytest.mark.parametrize(
    ("make", "task", "options"),
    [
        (llama, "language", {}),
        (llama, "language", {"bf16": True}),
        (llama, "language", {"gradient_checkpointing": True}),
        (llama, "language", COMPILED),
        (prompt_tuned, "language", {}),
        (llama, "ragged", {"collate": transformers.DataCollatorWithFlattening()}),
    ],
)
def test_a_language_model_trains_on_the_weighted_loss_of_the_whole_steps_tokens(
    make, task, options, tmp_path
):
    trainer, used = one_step(tmp_path, make, task, **options)
    if task == "ragged":
        used = [row | {"labels": [-100, *row["labels"][1:]]} for row in used]
    counts = [sum(label != -100 for label in row["labels"]) for row in used]
    losses = [alone(trainer.model, row).loss for row in used]
    shares = [loss * count / sum(counts) for loss, count in zip(losses, counts, strict=True)]
    assert_weighted(trainer, shares, tolerance := 0.03 if "bf16" in options else 1e-5)
    observed = torch.cat([outcome[0] for outcome in trainer.outcomes])
    torch.testing.assert_close(observed, torch.stack(losses), rtol=tolerance, atol=0)


def smoothed(outputs, labels, **_):
    return nn.functional.cross_entropy(outputs.logits, labels, label_smoothing=0.2)


class TwoPasses(Recording):
    def compute_loss(self, model, inputs, **_):
        labels = inputs.pop("labels")
        return smoothed(model(**inputs), labels) + smoothed(model(**inputs), labels)


@pytest.mark.parametrize(
    "how", [{"label_smoothing_factor": 0.2}, {"compute_loss_func": smoothed}, {"kind": TwoPasses}]
)
def test_any_loss_of_the_logits_is_weighted(how, tmp_path):
    trainer, used = one_step(tmp_path, bert, "classes", **how)
    count = divisor(trainer) / 2 if "kind" in how else 8 if "label_smoothing_factor" in how else 4
    losses = [smoothed(alone(trainer.model, row), torch.tensor([row["labels"]])) / count for row in used]
    assert_weighted(trainer, losses)


class Hidden(SelectingTrainer):
    def compute_loss(self, model, inputs, **_):
        return model(**inputs, output_hidden_states=True).hidden_states[-1].square().mean()


def two_epochs(folder, kind, make, task, policy, **options):
    collate = transformers.DataCollatorWithFlattening() if task == "ragged" else None
    args = trainer_for(folder, None, max_steps=8, per_device_train_batch_size=4, **options).args
    (trainer := kind(make(), args, collate, examples(task), policy=policy)).train()
    return trainer.batches


@pytest.mark.parametrize(
    ("make", "task", "options"), [(bert, "classes", COMPILED), (llama, "ragged", {"bf16": True})]
)
def test_a_learned_policy_sets_weights_once_they_are_seen_to_apply(make, task, options, tmp_path):
    batches = two_epochs(tmp_path, SelectingTrainer, make, task, random_policy(), **options)
    assert batches.weights.std() > 0


class Penalised(transformers.BertForSequenceClassification):
    def forward(self, input_ids, labels):
        outputs = super().forward(input_ids, labels=labels)
        outputs["loss"] = outputs.loss + self.classifier.weight.abs().sum()
        return outputs


@pytest.mark.parametrize(
    ("kind", "make", "options"), [(Hidden, bert, {}), (SelectingTrainer, lambda: bert(Penalised), COMPILED)]
)
def test_where_weights_cannot_be_applied_a_learned_policy_sets_none_and_infobatch_refuses(
    kind, make, options, tmp_path
):
    batches = two_epochs(tmp_path, kind, make, "classes", random_policy(), **options)
    assert batches.step == 8 and batches.weights is None
    with pytest.raises(ndf.NdfError, match="loss weights cannot be applied"):
        two_epochs(tmp_path, kind, make, "classes", "infobatch", **options)


def test_a_loss_that_never_calls_the_model_is_refused(tmp_path):
    class Inner(Recording):
        def compute_loss(self, model, inputs, **_):
            return model.bert(inputs["input_ids"]).pooler_output.mean()

    with pytest.raises(ndf.NdfError, match="must call model"):
        one_step(tmp_path, bert, "classes", Inner)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (llava, {}),
        (llava, {"label_smoothing_factor": 0.1}),
        (qwen2_vl, {}),
        (bart, {}),
        (lambda: bart(transformers.BartForConditionalGeneration), {"label_smoothing_factor": 0.1}),
        (mixtral, {}),
    ],
)
def test_labels_are_shifted_as_the_model_shifts_them(make, options, tmp_path):
    def collate(rows):
        batch = transformers.default_data_collator(rows)
        if options and make is not llava:
            batch["decoder_input_ids"] = make().prepare_decoder_input_ids_from_labels(batch["labels"])
        return batch

    trainer, used = one_step(tmp_path, make, "language", collate=collate, **options)
    trainer.model.config.output_router_logits = False
    losses = torch.stack([alone(trainer.model, row).loss for row in used])
    torch.testing.assert_close(torch.cat([outcome[0] for outcome in trainer.outcomes]), losses)


def test_an_example_with_no_labels_has_no_outcome(tmp_path):
    trainer = trainer_for(tmp_path, "uniform", "language")
    batch = transformers.default_data_collator(examples("language")[:3])
    batch["labels"][1] = -100
    assert trainer.example_losses(trainer.model(**batch), batch).isnan().tolist() == [False, True, False]


def test_padding_free_candidates_are_prepared_and_cast_as_in_training(tmp_path):
    class Preparing(SelectingTrainer):
        def _prepare_inputs(self, inputs):
            return super()._prepare_inputs(inputs) | {"output_hidden_states": True}

    model, calls = llama(), set()
    model.lm_head.register_forward_hook(lambda head, _, logits: calls.add((head.training, logits.dtype)))
    model.register_forward_hook(lambda _, __, outputs: calls.add(outputs.hidden_states is not None))
    args = trainer_for(tmp_path, None, bf16=True).args
    collate = transformers.DataCollatorWithFlattening()
    Preparing(model, args, collate, examples("ragged"), policy=drop_easy("fresh")).train()
    assert calls == {True, (True, torch.bfloat16), (False, torch.bfloat16)}


@pytest.mark.parametrize(("make", "task"), [(bert, "classes"), (llama, "language")])
def test_weights_of_one_give_the_stock_trainers_gradient(make, task, tmp_path):
    class Ones(Recording):
        WEIGHTS = torch.ones(2, 4)

    class Stock(Recording):
        def training_step(self, *arguments):
            self.batches.observe(torch.zeros(4))
            loss = transformers.Trainer.training_step(self, *arguments)
            self.gradient = gradient_of(self.model)
            return loss

    ones, stock = (one_step(tmp_path, make, task, kind)[0] for kind in (Ones, Stock))
    assert torch.equal(ones.gradient, stock.gradient)


def test_after_the_first_batch_losses_and_weights_read_no_values_from_the_device():
    task, model = TaskLoss(None), llama()
    batch = transformers.default_data_collator(examples("language")[:4])
    task.terms(model(**batch), batch)
    logits = torch.empty(4, 6, 20, device="meta", requires_grad=True) * 2  # Reading a value would raise.
    terms, _ = task.terms({"logits": logits, "loss": logits.sum()}, batch)
    batches = SimpleNamespace(observe=lambda *_: torch.empty(4, device="meta"), step=2)
    (weighting := Weighting(batches, terms)).attach(logits)
    terms.sum().backward()
    assert weighting.applied


def ragged(count=256):
    return [{"input_ids": [1 + row % 2] * (1 + row * 7 % 30), "labels": row % 2} for row in range(count)]


class Lazy(torch.utils.data.Dataset):
    def __len__(self):
        return 256

    def __getitem__(self, row):
        return ragged()[row]


def padding_in(folder, dataset, lengths="auto", **options):
    """Train for an epoch, and return the share of the tokens that were padding."""

    def collate(rows):
        ids = nn.utils.rnn.pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
        tokens.append(ids.flatten())
        return {"input_ids": ids, "labels": torch.tensor([row["labels"] for row in rows])}

    tokens, args = [], trainer_for(folder, None, max_steps=32, **options).args
    SelectingTrainer(tiny(), args, collate, dataset, lengths=lengths).train()
    return (torch.cat(tokens) == 0).float().mean()


def test_batches_are_grouped_by_length_wherever_the_lengths_are_known(tmp_path):
    table = datasets.Dataset.from_list(ragged(300)).shuffle(seed=0).select(range(256))
    for dataset in (table, ragged(), table.to_iterable_dataset()):
        assert padding_in(tmp_path, dataset) < 0.2
    assert padding_in(tmp_path, Lazy(), train_sampling_strategy="group_by_length") < 0.2
    assert padding_in(tmp_path, Lazy()) > 0.35 and padding_in(tmp_path, table, lengths=None) > 0.35


def test_the_trainer_resumes_a_stream_to_identical_weights(tmp_path):
    options = {"max_steps": 20, "gradient_accumulation_steps": 2, "save_strategy": "steps", "save_steps": 13}
    whole, resumed = (
        SelectingTrainer(
            tiny(),
            trainer_for(tmp_path, None, **options).args,
            None,
            texts().to_iterable_dataset(),
            buffer=48,
        )
        for _ in range(2)
    )
    whole.train()
    resumed.train(str(tmp_path / "checkpoint-13"))
    assert same_weights(resumed.model, whole.model) and resumed.batches.step == 40
