import torch
from test_ranks import SCRIPTS, torchrun


def test_two_ranks_train_on_the_weighted_loss_and_refuse_to_share_a_batch(tmp_path):
    assert (done := torchrun(SCRIPTS / "weighted_ddp.py", tmp_path)).returncode == 0, done.stderr[-3000:]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    wanted = (first["weighted sum"] + second["weighted sum"]) / (first["tokens"] + second["tokens"])
    assert not torch.allclose(first["weighted sum"], second["weighted sum"])
    for rank in (first, second):
        torch.testing.assert_close(rank["trainer"], wanted)
        torch.testing.assert_close(rank["lightning"], (first["weighted"] + second["weighted"]) / 2)
        assert rank["weighted batches"] == (19, 0)
        assert ["use data parallelism alone" in message for message in rank["refusals"]] == [True, True]


def test_two_ranks_share_a_stream_and_resume_under_accelerate_and_fabric(tmp_path):
    assert (done := torchrun(SCRIPTS / "prepared_ddp.py", tmp_path)).returncode == 0, done.stderr[-3000:]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    for name in ("whole", "sharded"):
        uniform, general = (torch.cat(pair) for pair in zip(first[name], second[name], strict=True))
        assert uniform.sort().values.tolist() == list(range(2400))
        assert len(general.unique()) == 1600 and (general % 4 == 0).float().mean() > 0.35
    for name in ("accelerate", "accelerate with a stream", "fabric"):
        whole, *others = first[name]["weights"] + second[name]["weights"]
        assert all(torch.equal(whole, each) for each in others) and first[name]["steps"] == 60
        assert not torch.equal(first[name]["rows"], second[name]["rows"])
