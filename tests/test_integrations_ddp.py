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
