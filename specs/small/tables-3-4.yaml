# Tables 3 and 4 of Doan et al. (2023) in small. The figures are in docs/patch-processing.md.
#   patchsweep run specs/small/tables-3-4.yaml
# Cost: 195,000 forward passes, on the models of table-1.yaml.
x-subset: &subset {train_size: 5000, calibration_size: 100, test_size: 100, split_seed: 1}
x-recipe: &recipe {image_size: 96, epochs: 2, precision: bfloat16}
x-vit: &vit {<<: *recipe, name: vit_tiny_patch16_224.augreg_in21k_ft_in1k}
x-study: &study
  seeds: [1]
  attacks: [{name: badnets}, {name: refool, weight: 0.6}]
  defenses: [{name: patch_processing}, {name: patch_drop}, {name: patch_shuffle}]

include:
  - <<: *study
    datasets: [{<<: *subset, name: cifar10, path: ../../data/cifar10}]
    models: [*vit, {<<: *recipe, name: deit_tiny_patch16_224.fb_in1k}, {<<: *recipe, name: resnet18.a1_in1k}]
  - <<: *study
    datasets:
      - {<<: *subset, name: gtsrb, path: ../../data/gtsrb}
      - {<<: *subset, name: tiny_imagenet, path: ../../data/tiny-imagenet-200}
    models: [*vit]
