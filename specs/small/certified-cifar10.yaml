# Certified detection of a 2.4% patch on CIFAR-10 subsets.
#   patchsweep run specs/small/certified-cifar10.yaml
# The figures are in docs/certified.md.
x-data: &data {name: cifar10, path: ../../data/cifar10, calibration_size: 10}
x-model: &model {image_size: 128, epochs: 1, cutout: 38, precision: bfloat16}
x-defense: &defense {name: minority_reports, patch_size: 20, tau: [0, 0.5, 0.6, 0.7, 0.8]}

include:
  - seeds: [1]
    datasets: [{<<: *data, train_size: 20000, test_size: 1000}]
    models: [{<<: *model, name: vit_tiny_patch16_224.augreg_in21k_ft_in1k}]
    defenses: [*defense]
  - seeds: [1]
    datasets: [{<<: *data, train_size: 15000, test_size: 500}]
    models: [{<<: *model, name: vit_small_patch16_224.augreg_in21k_ft_in1k, lr: 1e-4, cutouts: 1}]
    defenses: [*defense]
