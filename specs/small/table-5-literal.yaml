# The cleanser with the paper's k_d = 0 and no shuffles. It would discard most of the set, so it exits with status 1.
#   patchsweep run specs/small/table-5-literal.yaml
# Cost: 66,000 forward passes, on a model of table-5.yaml.
seeds: [1]
datasets:
  - {name: cifar10, path: ../../data/cifar10, train_size: 2000, calibration_size: 400, test_size: 600, split_seed: 1}
attacks: [badnets]
models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, image_size: 96, epochs: 2, precision: bfloat16}
cleansers:
  - {name: patch_processing, drop_threshold: 0, shuffle_threshold: 0}
