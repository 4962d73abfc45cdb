"""accelerate and Fabric, which are given the batches just as they would be given a DataLoader."""

from itertools import islice

import pytest
import torch
from accelerate import Accelerator, skip_first_batches
from accelerate.state import AcceleratorState, GradientState
from helpers import random_policy, same_weights
from lightning import Fabric
from test_select import FORMAT_1, PLAIN, accuracy, new_model

import ndf

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def fresh_accelerate():
    yield
    AcceleratorState._reset_state(True)
    GradientState._reset_state()


def with_accelerate(folder, resume, data=PLAIN, policy=FORMAT_1, **options):
    """Train for three epochs. The checkpoint is from the ninth optimiser step."""
    accelerator, model, syncs = Accelerator(cpu=True, gradient_accumulation_steps=3), new_model(), []
    batches = ndf.select(data, policy, **{"batch_size": 10, "epochs": 3} | options)
    model, optimizer, batches = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.3), batches)
    if resume:
        accelerator.load_state(folder)
    while batches.step < batches.steps:
        for inputs, labels in batches:
            with accelerator.accumulate(model):
                accelerator.backward(batches.loss(model(inputs), labels))
                optimizer.step()
                optimizer.zero_grad()
            syncs += [batches.step] * accelerator.sync_gradients
            if len(syncs) == 9 and accelerator.sync_gradients and not resume:
                accelerator.save_state(folder)
                accelerator.wait_for_everyone()
    return accelerator.unwrap_model(model), syncs, batches


def with_fabric(folder, resume, fabric, policy=FORMAT_1):
    model = new_model()
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.3))
    batches = ndf.select(PLAIN, policy, batch_size=10, steps=60)
    loader, state = fabric.setup_dataloaders(batches), {"model": model, "batches": batches}
    if resume:
        fabric.load(folder / "fabric.pt", state)
    for inputs, labels in loader:
        with fabric.no_backward_sync(model, enabled=batches.step % 2 == 0):
            fabric.backward(batches.loss(model(inputs), labels))
        if batches.step % 2 == 0:
            optimizer.step()
            optimizer.zero_grad()
        if batches.step == 46:
            fabric.save(folder / "fabric.pt", state)
    return model, batches


@pytest.mark.parametrize("policy", [FORMAT_1, random_policy()])
def test_accelerate_accumulates_to_the_end_of_each_epoch_and_resumes_selection(policy, tmp_path):
    runs = (with_accelerate(tmp_path, resume, policy=policy) for resume in (False, True))
    (whole, syncs, _), (resumed, later, _) = runs
    assert syncs == [start + step for start in (0, 40, 80) for step in (*range(3, 40, 3), 40)]
    assert later == syncs[9:] and same_weights(resumed, whole) and accuracy(whole) > 0.8


def test_skipping_batches_by_hand_is_refused():
    batches = Accelerator(cpu=True).prepare(ndf.select(PLAIN, batch_size=10, steps=9))
    with pytest.raises(ndf.NdfError, match="resume by themselves"):
        next(iter(skip_first_batches(batches, 3)))


@pytest.mark.parametrize("policy", [FORMAT_1, random_policy()])
def test_fabrics_checkpoint_resumes_selection(policy, tmp_path):
    fabric = Fabric(accelerator="cpu")
    whole, resumed = (with_fabric(tmp_path, resume, fabric, policy)[0] for resume in (False, True))
    assert same_weights(resumed, whole) and accuracy(whole) > 0.8


@pytest.mark.parametrize("placed_by", ["accelerate", "device="])
def test_batches_arrive_on_the_device(placed_by, monkeypatch):
    batches = ndf.select(PLAIN, batch_size=10, steps=9, device="meta" if placed_by == "device=" else None)
    if placed_by == "accelerate":
        monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "meta")
        batches = Accelerator().prepare(batches)
    assert [[each.device.type for each in batch] for batch in islice(batches, 1)] == [["meta", "meta"]]
