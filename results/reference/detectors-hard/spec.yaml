name: detectors-hard
include:
- seeds: [0]
  datasets:
  - {name: tiny_imagenet, path: ../../../data/tiny-imagenet-200, train_size: 5000, calibration_size: 1000, test_size: 600,
    split_seed: 0, evaluate_on: test}
  attacks:
  - {name: badnets, target: '0', rate: 0.1, pattern: checkerboard, size: 3}
  models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 96, precision: float32, epochs: 2, lr: 0.0002,
    weight_decay: 0.05, batch_size: 32, augment: none}
  defenses:
  - name: fused
    fpr: 0.05
    twin_epochs: 6
    jitters: 1
    activations: true
    shuffles: 0
    dropouts: [0, 2]
  - {name: fused, fpr: 0.05, twin_epochs: 0, jitters: 1, activations: true, dropouts: 2, shuffles: 0}
  cleansers:
  - {name: fused, retrain: false, gap: 3.0, twin_epochs: 4}
- seeds: [0]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 5000, calibration_size: 1000, test_size: 600, split_seed: 0,
    evaluate_on: test}
  attacks:
  - {name: refool, target: '0', rate: 0.1, weight: 0.6, ghost_share: 0.49, drawn_at: 560, clean_label: false}
  models:
  - {name: resnet18.a1_in1k, pretrained: true, image_size: 96, precision: float32, epochs: 2, lr: 0.001, weight_decay: 0.05,
    batch_size: 32, augment: none}
  defenses:
  - name: fused
    fpr: 0.05
    twin_epochs: 6
    jitters: 1
    activations: true
    shuffles: 0
    dropouts: [0, 2]
  - {name: fused, fpr: 0.05, twin_epochs: 0, jitters: 1, activations: true, dropouts: 2, shuffles: 0}
  cleansers:
  - {name: fused, retrain: false, gap: 3.0, twin_epochs: 4}
