# Table 5 of Doan et al. (2023): accuracy and ASR after filtering a BadNets training set, in cleansing.parquet.
#   patchsweep run specs/paper/table-5.yaml
# Cost: 36 models and 72 retrainings, at most 341 million training images, and 150 million forward passes to score.
# It needs GPUs, downloads its data and has not been run. docs/patch-processing.md lists what the paper leaves open.
# The paper's ViT on CIFAR-10: 98.94% clean and 10.01% ASR, to be compared with the column asr_all.
x-recipe: &recipe {epochs: 50, batch_size: 128, precision: bfloat16}

seeds: [0, 1, 2]
datasets: [{name: cifar10}, {name: gtsrb}, {name: tiny_imagenet}]
models:
  - {<<: *recipe, name: vit_base_patch16_224.augreg_in21k, lr: 1e-4}
  - {<<: *recipe, name: deit_base_patch16_224.fb_in1k, lr: 1e-4}
  - {<<: *recipe, name: resnet18.a1_in1k, lr: 1e-3}
  - {<<: *recipe, name: resnetv2_50x1_bit.goog_in21k, lr: 1e-4}
attacks: [{name: badnets}]
cleansers:
  - {name: patch_processing}
  # The paper's k_d. It may discard most of the set, and that cell then fails with the reason. The paper's k_s,
  # `shuffle_threshold: 32`, keeps only images whose label changes in every shuffle, so it is left off.
  - {name: patch_processing, drop_threshold: 0, shuffle_threshold: 0}
