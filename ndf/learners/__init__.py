"""The built-in learners. A new one is a `Learner` in a file of its own, and an entry here."""

from ndf.learners.binned import BINNED
from ndf.learners.convnet import CONVNET, SMALL_CONVNET
from ndf.learners.learner import Learner
from ndf.learners.lstm import BAG, LARGE_LSTM, LSTM
from ndf.learners.mlp import MLP, SMALL_MLP
from ndf.learners.ngrams import NGRAMS
from ndf.learners.resnet import RESNET18, RESNET32
from ndf.learners.table import SMALL_TABLE, TABLE

LEARNERS: dict[str, Learner] = {
    learner.name: learner
    for learner in (
        MLP,
        SMALL_MLP,
        CONVNET,
        SMALL_CONVNET,
        RESNET32,
        RESNET18,
        LSTM,
        LARGE_LSTM,
        BAG,
        NGRAMS,
        BINNED,
        TABLE,
        SMALL_TABLE,
    )
}
