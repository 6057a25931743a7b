name: certified-cifar10
include:
- seeds: [1]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 20000, calibration_size: 10, test_size: 1000, split_seed: 0, evaluate_on: test}
  attacks:
  - {name: none}
  models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 128, epochs: 1, lr: 0.0002, weight_decay: 0.05,
    batch_size: 32, augment: none, precision: bfloat16, cutout: 38, cutouts: 2}
  defenses:
  - name: minority_reports
    patch_size: 20
    masks: 6
    tau: [0.0, 0.5, 0.6, 0.7, 0.8]
- seeds: [1]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 15000, calibration_size: 10, test_size: 500, split_seed: 0, evaluate_on: test}
  attacks:
  - {name: none}
  models:
  - {name: vit_small_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 128, epochs: 1, lr: 0.0001, weight_decay: 0.05,
    batch_size: 32, augment: none, precision: bfloat16, cutout: 38, cutouts: 1}
  defenses:
  - name: minority_reports
    patch_size: 20
    masks: 6
    tau: [0.0, 0.5, 0.6, 0.7, 0.8]
