# The `fused` cleanser on poisoned and unpoisoned sets.
#   patchsweep run specs/small/cleansing.yaml
# Cost: 9 retrainings and 135,000 forward passes, on the models of attacks.yaml.
seeds: [1, 2, 3]
datasets:
  - {name: cifar10, path: ../../data/cifar10, train_size: 5000, calibration_size: 400, test_size: 1000, split_seed: 1}
models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, image_size: 96, epochs: 2, precision: bfloat16}
attacks: [none, badnets, blended]
cleansers: [fused]
