name: field-held-out
trained: [../../../models/field]
include:
- seeds: [0]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 50000, calibration_size: 1000, split_seed: 0, order: content,
    evaluate_on: test}
  attacks:
  - {name: none}
  - {name: label_consistent, target: '0', rate: 0.05, surrogate: fastnet, precision: float32, epsilon: 8, step_size: 1.5,
    steps: 100, amplitude: 255}
  - {name: issba, target: '0', rate: 0.05, bits: 20, encoder_epochs: 20, distortion_weight: 10, generator_width: 16}
  - {name: input_aware, target: '0', rate: 0.1, redraw: true, surrogate: fastnet, surrogate_epochs: 8, precision: float32,
    cover_ratio: 1.0, density: 0.032, mask_epochs: 2, generator_width: 16}
  - name: adaptive_patch
    target: '0'
    rate: 0.003
    cover_ratio: 2.0
    opacities: [0.5, 0.2, 0.5, 0.3]
  models:
  - {name: fastnet, pretrained: false, image_size: 32, precision: float32, recipe: fast, epochs: 10, lr: 0.02, weight_decay: 0.3,
    batch_size: 250, optimizer: muon, momentum: 0.6, schedule: linear, label_smoothing: 0.2, crop_shift: 0.0625, crop_padding: reflect,
    flips: alternating}
- seeds: [0]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 50000, calibration_size: 1000, test_size: 500, split_seed: 0,
    order: content, evaluate_on: test}
  attacks:
  - {name: none}
  - {name: label_consistent, target: '0', rate: 0.05, surrogate: fastnet, precision: float32, epsilon: 8, step_size: 1.5,
    steps: 100, amplitude: 255}
  - {name: issba, target: '0', rate: 0.05, bits: 20, encoder_epochs: 20, distortion_weight: 10, generator_width: 16}
  - {name: input_aware, target: '0', rate: 0.1, redraw: true, surrogate: fastnet, surrogate_epochs: 8, precision: float32,
    cover_ratio: 1.0, density: 0.032, mask_epochs: 2, generator_width: 16}
  - name: adaptive_patch
    target: '0'
    rate: 0.003
    cover_ratio: 2.0
    opacities: [0.5, 0.2, 0.5, 0.3]
  models:
  - {name: fastnet, pretrained: false, image_size: 32, precision: float32, recipe: fast, epochs: 10, lr: 0.02, weight_decay: 0.3,
    batch_size: 250, optimizer: muon, momentum: 0.6, schedule: linear, label_smoothing: 0.2, crop_shift: 0.0625, crop_padding: reflect,
    flips: alternating}
  defenses:
  - {name: fused, fpr: 0.05, twin_epochs: 6, jitters: 1, activations: true, dropouts: 2, shuffles: 0}
  - {name: mahalanobis, fpr: 0.05, ties: random, layers: 20}
  - {name: ibd_psc, fpr: 0.05, ties: random, layer_order: run, extra_layers: 1, log_odds: true}
  - {name: scale_up, fpr: 0.05, ties: random, per_class: false}
- seeds: [0]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 50000, calibration_size: 1000, split_seed: 0, order: content,
    evaluate_on: test}
  attacks:
  - {name: none}
  - name: tact
    target: '0'
    source: ['1']
    rate: 0.003
    cover_classes: ['5', '7']
    cover_ratio: 1.0
  - {name: ftrojan, target: '0', rate: 0.05, magnitude: 30, window: 32}
  models:
  - {name: fastnet, pretrained: false, image_size: 32, precision: float32, recipe: fast, epochs: 10, lr: 0.02, weight_decay: 0.3,
    batch_size: 250, optimizer: muon, momentum: 0.6, schedule: linear, label_smoothing: 0.2, crop_shift: 0.0625, crop_padding: reflect,
    flips: alternating}
