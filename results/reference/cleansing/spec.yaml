name: cleansing
seeds: [1, 2, 3]
datasets:
- {name: cifar10, path: ../../../data/cifar10, train_size: 5000, calibration_size: 400, test_size: 1000, split_seed: 1, evaluate_on: test}
attacks:
- {name: none}
- {name: badnets, rate: 0.1, target: '0', pattern: checkerboard, size: 3}
- {name: blended, rate: 0.1, target: '0', alpha: 0.2}
models:
- {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 96, epochs: 2, lr: 0.0002, weight_decay: 0.05,
  batch_size: 32, augment: none, precision: bfloat16}
cleansers:
- {name: fused, gap: 5.0}
