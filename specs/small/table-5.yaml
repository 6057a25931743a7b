# Table 5 of Doan et al. (2023) in small. The figures are in docs/patch-processing.md.
#   patchsweep run specs/small/table-5.yaml
# Cost: 5 models and 5 retrainings on 2,000 images each, and 182,000 forward passes to score.
x-subset: &subset {train_size: 2000, calibration_size: 400, test_size: 600, split_seed: 1}
x-recipe: &recipe {image_size: 96, epochs: 2, precision: bfloat16}
x-vit: &vit {<<: *recipe, name: vit_tiny_patch16_224.augreg_in21k_ft_in1k}
x-study: &study
  seeds: [1]
  attacks: [{name: badnets}]
  cleansers: [{name: patch_processing, trials: 8}]

include:
  - <<: *study
    datasets: [{<<: *subset, name: cifar10, path: ../../data/cifar10}]
    models: [*vit, {<<: *recipe, name: deit_tiny_patch16_224.fb_in1k}, {<<: *recipe, name: resnet18.a1_in1k}]
  - <<: *study
    datasets:
      - {<<: *subset, name: gtsrb, path: ../../data/gtsrb}
      - {<<: *subset, name: tiny_imagenet, path: ../../data/tiny-imagenet-200}
    models: [*vit]
