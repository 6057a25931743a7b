name: detectors
seeds: [1, 2, 3]
datasets:
- {name: cifar10, path: ../../../data/cifar10, train_size: 5000, calibration_size: 400, test_size: 200, split_seed: 1, evaluate_on: test}
attacks:
- {name: none}
- {name: badnets, rate: 0.1, target: '0', pattern: checkerboard, size: 3}
- {name: single_pixel, rate: 0.1, target: '0', value: 255}
- {name: blended, rate: 0.1, target: '0', alpha: 0.2}
- {name: sig, rate: 0.05, target: '0', amplitude: 20, test_amplitude: 60.0, frequency: 6, clean_label: true}
- {name: refool, rate: 0.1, target: '0', weight: 0.6, ghost_share: 0.49, drawn_at: 560, clean_label: false}
- {name: wanet, rate: 0.1, target: '0', strength: 4.0, grid: 16, cover_ratio: 2.0, noise: 4.0}
- {name: adaptive_blend, rate: 0.03, target: '0', alpha: 0.15, test_alpha: 0.2, grid: 4, shown: 0.5, cover_ratio: 1.0}
models:
- {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 96, epochs: 2, lr: 0.0002, weight_decay: 0.05,
  batch_size: 32, augment: none, precision: bfloat16}
defenses:
- name: fused
  fpr: 0.05
  activations: true
  dropouts: [0, 2]
  shuffles: [0, 2]
- {name: fused, fpr: 0.05, activations: false, dropouts: 2, shuffles: 2}
- {name: mahalanobis, fpr: 0.05}
- name: scale_up
  fpr: 0.05
  per_class: [false, true]
- {name: ibd_psc, fpr: 0.05}
- {name: strip, fpr: 0.05, trials: 100}
exclude:
- defense: [strip]
  seed: [2, 3]
- defense: [strip]
  attack: [none]
