"""Temperature scaling (Guo et al. 2017), which makes probabilities honest and changes no prediction."""

import math

from torch import Tensor
from torch.nn.functional import cross_entropy

LIMIT = 3.0  # The temperature's logarithm stays within this distance of 0.


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Return the number to divide logits by, given those of examples that the model did not train on.

    A few examples with no mistake among them would ask for certainty. So, as in Platt's method, one example's
    worth of the labels is spread over the classes, and a unit normal prior pulls the logarithm toward 0.
    """
    from scipy.optimize import minimize_scalar

    logits, labels = logits.cpu().double(), labels.cpu()

    def cost(logarithm: float) -> float:
        scaled, smoothing = logits / math.exp(logarithm), 1 / (len(labels) + 2)
        return (
            float(cross_entropy(scaled, labels, reduction="sum", label_smoothing=smoothing))
            + logarithm**2 / 2
        )

    return math.exp(minimize_scalar(cost, bounds=(-LIMIT, LIMIT), options={"xatol": 1e-3}).x)
