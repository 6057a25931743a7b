# Figures 2 and 3 of Doan et al. (2023) in small. The figures are in docs/patch-processing.md.
#   patchsweep run specs/small/figures-2-3.yaml
# Cost: 34,000 forward passes, on four models of table-1.yaml.
x-subset: &subset {train_size: 5000, calibration_size: 100, test_size: 200, split_seed: 1}
x-recipe: &recipe {image_size: 96, epochs: 2, precision: bfloat16}
x-vit: &vit {<<: *recipe, name: vit_tiny_patch16_224.augreg_in21k_ft_in1k}

seeds: [1]
datasets: [{<<: *subset, name: cifar10, path: ../../data/cifar10}]
models: [*vit, {<<: *recipe, name: resnet18.a1_in1k}]
attacks: [{name: badnets}, {name: refool, weight: 0.6}]
defenses:
  - {name: patch_drop, drop: [6, 16, 32, 48], trials: 2}
  - {name: patch_shuffle, grid: [2, 4, 6, 8], trials: 2}
