"""Show a model one upright band of an image, as de-randomised smoothing does."""

import math
from functools import partial
from typing import Any

import torch
from timm.layers import PatchEmbed
from timm.models import VisionTransformer
from torch import Tensor

from workers.models.classifier import Classifier


def band_masks(starts: Tensor, band: int, width: int) -> Tensor:
    """Which columns lie in each band, wrapping round: of shape (bands, width)."""
    return (torch.arange(width, device=starts.device) - starts[:, None]) % width < band


def _on_few_tokens(network: Any, normalised: Tensor, starts: Tensor, band: int) -> Tensor:
    """After Salman et al. (2022): only the columns of tokens that a band can touch go through the blocks."""
    side, grid = network.patch_embed.patch_size[1], network.patch_embed.dynamic_feat_size(normalised.shape[2:])
    tokens, prefix = network._pos_embed(network.patch_embed(normalised)), network.num_prefix_tokens
    offsets = torch.arange(min(grid[1], math.ceil((band + side - 1) / side)), device=starts.device)
    columns = (starts[:, None] // side + offsets) % grid[1]
    kept = tokens[:, prefix:].unflatten(1, grid).take_along_dim(columns[:, None, :, None], 2).flatten(1, 2)
    tokens = network.norm_pre(torch.cat([tokens[:, :prefix], kept], 1))
    return network.forward_head(network.norm(network.blocks(tokens)))


def band_logits(model: Classifier, pixels: Tensor, starts: Tensor, band: int) -> Tensor:
    """Each image shows the band from its own start. The rest gets the normalisation mean, and so is not black."""
    shown = torch.where(band_masks(starts, band, pixels.shape[3])[:, None, None], pixels, model.mean)
    if type(model.network) is VisionTransformer and type(model.network.patch_embed) is PatchEmbed:
        return model.through(partial(_on_few_tokens, starts=starts, band=band), shown).float()
    return model.logits_only(shown)
