"""Lightning on scikit-learn's digits. Needs the `lightning` extra."""

from typing import Any

import lightning
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from ndf.integrations.lightning import Selection


class Digits(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))

    def training_step(self, batch: list[Tensor]) -> dict[str, Tensor]:
        inputs, labels = batch
        logits = self.network(inputs)
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits, "labels": labels}

    def validation_step(self, batch: list[Tensor]) -> None:
        inputs, labels = batch
        self.log("accuracy", (self.network(inputs).argmax(1) == labels).float().mean(), sync_dist=True)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters())
        cycle = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, 0.02, int(self.trainer.estimated_stepping_batches)
        )
        return [optimizer], [{"scheduler": cycle, "interval": "step"}]


if __name__ == "__main__":
    lightning.seed_everything(0)
    pixels, numbers = load_digits(return_X_y=True)
    train, dev = random_split(
        TensorDataset(torch.tensor(pixels / 16).float(), torch.tensor(numbers)), [0.8, 0.2]
    )

    selection = Selection(train, "general", batch_size=32)
    trainer = lightning.Trainer(max_epochs=6, callbacks=[selection], logger=False, enable_checkpointing=False)
    trainer.fit(Digits(), selection.loader, DataLoader(dev, 128))
    print(f"Dev accuracy {trainer.callback_metrics['accuracy']:.2%}")
