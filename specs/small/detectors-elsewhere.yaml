# `fused` without twin and jitter, on other data, a CNN, 1% poison and all-to-all. The figures are in docs/detectors.md.
#   patchsweep run specs/small/detectors-elsewhere.yaml
# Cost: 3 trainings and 150,000 forward passes; the other models are those of table-1.yaml.
x-subset: &subset {train_size: 5000, calibration_size: 400, test_size: 200, split_seed: 1}
x-cifar10: &cifar10 {<<: *subset, name: cifar10, path: ../../data/cifar10}
x-recipe: &recipe {image_size: 96, epochs: 2, precision: bfloat16}
x-vit: &vit {<<: *recipe, name: vit_tiny_patch16_224.augreg_in21k_ft_in1k}
x-study: &study
  seeds: [1]
  attacks: [{name: badnets}, {name: refool, weight: 0.6}]
  models: [*vit]
  defenses:
    - {name: fused, twin_epochs: 0, jitters: 0, shuffles: 2}
    # Weaker than their defaults.
    - {name: mahalanobis, layers: 1, ties: conservative}
    - {name: ibd_psc, layer_order: declared, extra_layers: 0, log_odds: false, ties: conservative}

include:
  - <<: *study
    datasets:
      - {<<: *subset, name: gtsrb, path: ../../data/gtsrb, calibration_size: 1000}
      - {<<: *subset, name: tiny_imagenet, path: ../../data/tiny-imagenet-200, calibration_size: 1000}
  - <<: *study
    datasets: [*cifar10]
    models: [{<<: *recipe, name: resnet18.a1_in1k}]
  - <<: *study
    datasets: [*cifar10]
    attacks: [{name: [badnets, blended], rate: 0.01}, {name: badnets, target: all_to_all}]
