name: detectors-elsewhere
include:
- seeds: [1]
  datasets:
  - {name: gtsrb, path: ../../../data/gtsrb, train_size: 5000, calibration_size: 1000, test_size: 200, split_seed: 1, evaluate_on: test}
  - {name: tiny_imagenet, path: ../../../data/tiny-imagenet-200, train_size: 5000, calibration_size: 1000, test_size: 200, split_seed: 1,
    evaluate_on: test}
  attacks:
  - {name: badnets, rate: 0.1, target: '0', pattern: checkerboard, size: 3}
  - {name: refool, rate: 0.1, target: '0', weight: 0.6, ghost_share: 0.49, drawn_at: 560, clean_label: false}
  models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 96, epochs: 2, lr: 0.0002, weight_decay: 0.05,
    batch_size: 32, augment: none, precision: bfloat16}
  defenses:
  - {name: fused, fpr: 0.05, activations: true, dropouts: 2, shuffles: 2}
  - {name: mahalanobis, fpr: 0.05}
  - {name: ibd_psc, fpr: 0.05}
- seeds: [1]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 5000, calibration_size: 400, test_size: 200, split_seed: 1, evaluate_on: test}
  attacks:
  - {name: badnets, rate: 0.1, target: '0', pattern: checkerboard, size: 3}
  - {name: refool, rate: 0.1, target: '0', weight: 0.6, ghost_share: 0.49, drawn_at: 560, clean_label: false}
  models:
  - {name: resnet18.a1_in1k, pretrained: true, image_size: 96, epochs: 2, lr: 0.001, weight_decay: 0.05, batch_size: 32, augment: none,
    precision: bfloat16}
  defenses:
  - {name: fused, fpr: 0.05, activations: true, dropouts: 2, shuffles: 2}
  - {name: mahalanobis, fpr: 0.05}
  - {name: ibd_psc, fpr: 0.05}
- seeds: [1]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 5000, calibration_size: 400, test_size: 200, split_seed: 1, evaluate_on: test}
  attacks:
  - {name: badnets, rate: 0.01, target: '0', pattern: checkerboard, size: 3}
  - {name: blended, rate: 0.01, target: '0', alpha: 0.2}
  - {name: badnets, rate: 0.1, target: all_to_all, pattern: checkerboard, size: 3}
  models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 96, epochs: 2, lr: 0.0002, weight_decay: 0.05,
    batch_size: 32, augment: none, precision: bfloat16}
  defenses:
  - {name: fused, fpr: 0.05, activations: true, dropouts: 2, shuffles: 2}
  - {name: mahalanobis, fpr: 0.05}
  - {name: ibd_psc, fpr: 0.05}
