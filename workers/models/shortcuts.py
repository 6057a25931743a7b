"""Routes to a network's logits that skip work which the logits do not depend on."""

from collections.abc import Callable
from typing import Any

from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

Route = Callable[[Any, Tensor], Tensor]
"""From a network and its normalised input to its logits."""


def whole(network: nn.Module, normalised: Tensor) -> Tensor:
    return network(normalised)


def through_class_token(network: Any, normalised: Tensor) -> Tensor:
    """The head reads one token, so the last block's MLP is spared the others."""
    *earlier, last = network.blocks
    tokens = network.norm_pre(network.patch_drop(network._pos_embed(network.patch_embed(normalised))))
    for block in earlier:
        tokens = block(tokens)
    token = tokens[:, :1] + last.drop_path1(last.ls1(last.attn(last.norm1(tokens))[:, :1]))
    token = token + last.drop_path2(last.ls2(last.mlp(last.norm2(token))))
    return network.forward_head(network.norm(token))


def shortest_route(network: nn.Module) -> Route:
    is_plain_vit = type(network) is VisionTransformer and type(network.blocks[-1]) is Block
    reads_one_token = is_plain_vit and network.global_pool == "token" and network.attn_pool is None
    return through_class_token if reads_one_token else whole
