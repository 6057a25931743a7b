# Figures 4 and 5 of Doan et al. (2023): TPR and TNR by drop count and by shuffled cell size, in detection.parquet.
#   patchsweep run specs/paper/figures-4-5.yaml
# Cost: 72 models, 227 million training images and 312 million forward passes to score.
# It needs GPUs, downloads its data and has not been run. docs/patch-processing.md lists what the paper leaves open.
# At 224 px, grid 14 gives cells the size of the transformers' own patches.
x-recipe: &recipe {epochs: 50, batch_size: 128, precision: bfloat16}

seeds: [0, 1, 2]
datasets: [{name: cifar10}, {name: gtsrb}, {name: tiny_imagenet}]
models:
  - {<<: *recipe, name: vit_base_patch16_224.augreg_in21k, lr: 1e-4}
  - {<<: *recipe, name: deit_base_patch16_224.fb_in1k, lr: 1e-4}
  - {<<: *recipe, name: vgg11.tv_in1k, lr: 1e-4}
  - {<<: *recipe, name: resnet18.a1_in1k, lr: 1e-3}
attacks: [{name: badnets}, {name: refool}]
defenses:
  - {name: patch_drop, grid: 8, drop: [2, 4, 6, 13, 19, 26, 32]}
  - {name: patch_shuffle, grid: [2, 4, 7, 8, 14, 28]}
exclude:
  - {attack: badnets, defense: patch_shuffle}
  - {attack: refool, defense: patch_drop}
