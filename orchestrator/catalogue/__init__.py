"""The papers behind the built-in methods, data sets and networks."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

FOLDER = Path(__file__).parent
OWN = "patchsweep2027"
DATASETS = {
    "cifar10": ["krizhevsky2009learning"],
    "gtsrb": ["stallkamp2012man"],
    "imagenet": ["russakovsky2015imagenet"],
    "imagenette": ["howard2019imagenette", "russakovsky2015imagenet"],
    "tiny_imagenet": ["le2015tiny", "russakovsky2015imagenet"],
    "sample": ["xiao2017fashion"],
}
NETWORKS = {
    r"vit_": "dosovitskiy2021image",
    r"deit_": "touvron2021training",
    r"resnetv2_.*_bit": "kolesnikov2020big",
    r"vgg\d": "simonyan2015very",
    r"resnet\d": "he2016deep",
    r"preactresnet": "he2016identity",
    r"wrn|wide_resnet": "zagoruyko2016wide",
    r"bagnet": "brendel2019approximating",
    r"fastnet": "jordan2024cifar",
    r"[^.]+\.": "wightman2019timm",
}
"""By how a name begins. Only timm's have a tag after a dot."""


class Method(NamedTuple):
    paper: str
    threat_model: str
    check: str


@cache
def methods() -> dict[str, dict[str, Method]]:
    """By a spec's section, and by name."""
    sections = yaml.safe_load((FOLDER / "methods.yaml").read_bytes())
    return {section: {name: Method(*each) for name, each in own.items()} for section, own in sections.items()}


@cache
def references() -> dict[str, str]:
    """BibTeX entries, by key."""
    text = (FOLDER / "references.bib").read_text(encoding="utf-8")
    return {found[1]: found[0] for found in re.finditer(r"^@\w+\{(\w+),\n.*?^\}", text, re.MULTILINE | re.DOTALL)}


def short_citation(key: str) -> str:
    """Such as Gu et al., 2019."""
    fields = dict(re.findall(r"(author|year) = \{(.*?)\},?$", references()[key], re.MULTILINE))
    names = [author.split()[-1] for author in fields["author"].split(" and ")]
    return (" and ".join(names) if len(names) < 3 else f"{names[0]} et al.") + f", {fields['year']}"


def papers_of(setting: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The names in a row of results, each with the key of a paper that it comes from."""
    if dataset := setting.get("dataset"):
        yield from ((dataset, key) for key in DATASETS.get(dataset, ()))
    if model := setting.get("model"):
        yield from ((model, key) for start, key in NETWORKS.items() if re.match(start, model.rpartition("/")[2]))
    if setting.get("model_group_rows") or setting.get("model_group_cols"):
        yield "a grouped ViT", "xiang2024patchcure"
    if setting.get("model_recipe") == "backdoorbench":
        yield "the recipe backdoorbench", "wu2022backdoorbench"
    for section, own in methods().items():
        if (name := setting.get(section.removesuffix("s"))) in own:
            yield name, own[name].paper
