"""Policy files of format 1, whose behaviour is frozen. Only `ndf.selectors.methods` imports this package.

Such a policy is linear in hand-designed features, or has the paper's network. It sets no loss weights.
"""

from ndf.selectors.format1.policy import Format1Policy, keep_table, needs_of
from ndf.selectors.format1.selectors import make_selector

__all__ = ["Format1Policy", "keep_table", "make_selector", "needs_of"]
