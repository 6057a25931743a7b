name: table-5
include:
- seeds: [1]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 2000, calibration_size: 400, test_size: 600, split_seed: 1, evaluate_on: test}
  attacks:
  - {name: badnets, rate: 0.1, target: '0', pattern: checkerboard, size: 3}
  models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 96, epochs: 2, lr: 0.0002, weight_decay: 0.05,
    batch_size: 32, augment: none, precision: bfloat16}
  - {name: deit_tiny_patch16_224.fb_in1k, pretrained: true, image_size: 96, epochs: 2, lr: 0.0002, weight_decay: 0.05, batch_size: 32,
    augment: none, precision: bfloat16}
  - {name: resnet18.a1_in1k, pretrained: true, image_size: 96, epochs: 2, lr: 0.001, weight_decay: 0.05, batch_size: 32, augment: none,
    precision: bfloat16}
  cleansers:
  - {name: patch_processing, grid: 8, trials: 8, shuffle_percentile: 10.0, drop: 6, fill: mean, drop_percentile: 90.0, keep: 0.5}
- seeds: [1]
  datasets:
  - {name: gtsrb, path: ../../../data/gtsrb, train_size: 2000, calibration_size: 400, test_size: 600, split_seed: 1, evaluate_on: test}
  - {name: tiny_imagenet, path: ../../../data/tiny-imagenet-200, train_size: 2000, calibration_size: 400, test_size: 600, split_seed: 1,
    evaluate_on: test}
  attacks:
  - {name: badnets, rate: 0.1, target: '0', pattern: checkerboard, size: 3}
  models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 96, epochs: 2, lr: 0.0002, weight_decay: 0.05,
    batch_size: 32, augment: none, precision: bfloat16}
  cleansers:
  - {name: patch_processing, grid: 8, trials: 8, shuffle_percentile: 10.0, drop: 6, fill: mean, drop_percentile: 90.0, keep: 0.5}
