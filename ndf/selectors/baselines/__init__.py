"""Selectors that follow a fixed rule. A new one is a file here and a line in BASELINES."""

from ndf.selectors.baselines import (
    hardest,
    infobatch,
    online_order,
    plain,
    randdrop,
    rho_loss,
    selective_backprop,
    self_paced,
    seta,
)
from ndf.selectors.protocol import Selector

BASELINES: dict[str, type[Selector]] = {
    "uniform": plain.Uniform,
    "sequential": plain.Sequential,
    "with-replacement": plain.WithReplacement,
    "randdrop": randdrop.RandDrop,
    "self-paced": self_paced.SelfPaced,
    "hardest": hardest.Hardest,
    "infobatch": infobatch.InfoBatch,
    "seta": seta.SeTa,
    "selective-backprop": selective_backprop.SelectiveBackprop,
    "rho-loss": rho_loss.RhoLoss,
    "online-order": online_order.OnlineOrder,
    "online-order-featureless": online_order.FeaturelessOnlineOrder,
}
