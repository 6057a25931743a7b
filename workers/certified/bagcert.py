"""BagCert (Metzen and Yatsura, 2021). The model option `vote_margin` trains for it."""

from torch import Tensor

from workers.certified.aggregation import Aggregator
from workers.registry import register


@register("bagcert")
class BagCert(Aggregator):
    """Each cell of a small-field model votes for every class whose logit is positive."""

    def evidence(self, signal: Tensor) -> Tensor:
        return (signal > 0).double()
