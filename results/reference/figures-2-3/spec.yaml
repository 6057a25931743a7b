name: figures-2-3
seeds: [1]
datasets:
- {name: cifar10, path: ../../../data/cifar10, train_size: 5000, calibration_size: 100, test_size: 200, split_seed: 1, evaluate_on: test}
attacks:
- {name: badnets, rate: 0.1, target: '0', pattern: checkerboard, size: 3}
- {name: refool, rate: 0.1, target: '0', weight: 0.6, ghost_share: 0.49, drawn_at: 560, clean_label: false}
models:
- {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 96, epochs: 2, lr: 0.0002, weight_decay: 0.05,
  batch_size: 32, augment: none, precision: bfloat16}
- {name: resnet18.a1_in1k, pretrained: true, image_size: 96, epochs: 2, lr: 0.001, weight_decay: 0.05, batch_size: 32, augment: none,
  precision: bfloat16}
defenses:
- name: patch_drop
  grid: 8
  trials: 2
  fill: mean
  drop_percentile: 90.0
  drop: [6, 16, 32, 48]
- name: patch_shuffle
  trials: 2
  shuffle_percentile: 10.0
  grid: [2, 4, 6, 8]
