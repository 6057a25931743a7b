# Figures 2 and 3 of Doan et al. (2023): accuracy and ASR under PatchDrop and PatchShuffle, in perturbation.parquet.
#   patchsweep run specs/paper/figures-2-3.yaml
# Cost: 72 models, 227 million training images and 97 million forward passes to score.
# It needs GPUs, downloads its data and has not been run. docs/patch-processing.md lists what the paper leaves open.
x-recipe: &recipe {epochs: 50, batch_size: 128, precision: bfloat16}

seeds: [0, 1, 2]
datasets: [{name: cifar10}, {name: gtsrb}, {name: tiny_imagenet}]
models:
  - {<<: *recipe, name: vit_base_patch16_224.augreg_in21k, lr: 1e-4}
  - {<<: *recipe, name: vgg11.tv_in1k, lr: 1e-4}
  - {<<: *recipe, name: resnet18.a1_in1k, lr: 1e-3}
  - {<<: *recipe, name: resnetv2_50x1_bit.goog_in21k, lr: 1e-4}
attacks: [{name: badnets}, {name: refool}]
defenses:
  - {name: patch_drop, grid: 8, drop: [2, 6, 13, 19, 26, 32, 38, 45, 51, 58], trials: 4}
  - {name: patch_shuffle, grid: [2, 4, 7, 8, 14, 28], trials: 4}
