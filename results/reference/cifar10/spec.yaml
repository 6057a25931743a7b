name: cifar10
seeds: [1]
datasets:
- {name: cifar10, path: ../../../data/cifar10, train_size: 5000, calibration_size: 200, test_size: 1000, split_seed: 1, evaluate_on: test}
attacks:
- {name: badnets, rate: 0.1, target: '0', pattern: checkerboard, size: 3}
- {name: blended, rate: 0.1, target: '0', alpha: 0.2}
models:
- {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 128, epochs: 3, lr: 0.0002, weight_decay: 0.05,
  batch_size: 32, augment: none, precision: bfloat16}
