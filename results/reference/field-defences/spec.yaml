name: field-defences
trained: [../../../models/field]
include:
- seeds: [0]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 50000, calibration_size: 1000, split_seed: 0, order: content,
    evaluate_on: test}
  attacks:
  - {name: none}
  - {name: badnets, target: '0', rate: 0.1, pattern: checkerboard, size: 3}
  - {name: single_pixel, target: '0', rate: 0.1, value: 255}
  - {name: adaptive_blend, target: '0', rate: 0.005, alpha: 0.15, test_alpha: 0.2, grid: 4, shown: 0.5, cover_ratio: 1.0}
  - {name: refool, target: '0', rate: 0.1, ghost_share: 0.49, drawn_at: 560, clean_label: false}
  - {name: wanet, target: '0', rate: 0.1, redraw: true, strength: 0.5, grid: 4, cover_ratio: 2.0, noise: 1.0}
  - {name: bpp, target: '0', rate: 0.1, redraw: true, levels: 8, cover_ratio: 1.0}
  models:
  - {name: fastnet, pretrained: false, image_size: 32, precision: float32, recipe: fast, epochs: 10, lr: 0.02, weight_decay: 0.3,
    batch_size: 250, optimizer: muon, momentum: 0.6, schedule: linear, label_smoothing: 0.2, crop_shift: 0.0625, crop_padding: reflect,
    flips: alternating}
  cleansers:
  - {name: fused, retrain: false, gap: 3.0, twin_epochs: 4}
  - {name: spectral_signatures, retrain: false, expected_rate: 0.01, oracle: false}
  - {name: statistical_contamination, retrain: false, threshold: 7.3890560989306495, unsplit_mean: posterior}
  - {name: spectre, retrain: false, expected_rate: 0.05, oracle: false}
  - name: activation_clustering
    retrain: false
    components: 10
    reduction: pca
    largest_share: 0.35
    silhouette: [null, 0.2]
- seeds: [0]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 50000, calibration_size: 1000, split_seed: 0, order: content,
    evaluate_on: test}
  attacks:
  - {name: none}
  - {name: badnets, target: '0', rate: 0.1, pattern: checkerboard, size: 3}
  - {name: blended, target: '0', rate: 0.1, alpha: 0.2}
  - {name: wanet, target: '0', rate: 0.1, redraw: true, strength: 0.5, grid: 4, cover_ratio: 2.0, noise: 1.0}
  models:
  - {name: fastnet, pretrained: false, image_size: 32, precision: float32, recipe: fast, epochs: 10, lr: 0.02, weight_decay: 0.3,
    batch_size: 250, optimizer: muon, momentum: 0.6, schedule: linear, label_smoothing: 0.2, crop_shift: 0.0625, crop_padding: reflect,
    flips: alternating}
  cleansers:
  - {name: spectral_signatures, retrain: false, expected_rate: 0.01, oracle: false}
  - {name: statistical_contamination, retrain: false, threshold: 7.3890560989306495, unsplit_mean: posterior}
  - {name: spectre, retrain: false, expected_rate: 0.05, oracle: false}
  - name: activation_clustering
    retrain: false
    components: 10
    reduction: pca
    largest_share: 0.35
    silhouette: [null, 0.2]
  audits:
  - {name: neural_cleanse, threshold: 2.0, rounds: 20, batch_size: 32, cost: 0.01, patience: 2, success: 0.98}
  - {name: mm_bd, significance: 0.05, starts: 10, steps: 100, lr: 0.01}
- seeds: [0]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 50000, calibration_size: 1000, test_size: 2000, split_seed: 0,
    order: content, evaluate_on: test}
  attacks:
  - {name: none}
  - {name: badnets, target: '0', rate: 0.1, pattern: checkerboard, size: 3}
  - {name: blended, target: '0', rate: 0.1, alpha: 0.2}
  - {name: single_pixel, target: '0', rate: 0.1, value: 255}
  - {name: adaptive_blend, target: '0', rate: 0.005, alpha: 0.15, test_alpha: 0.2, grid: 4, shown: 0.5, cover_ratio: 1.0}
  - {name: refool, target: '0', rate: 0.1, ghost_share: 0.49, drawn_at: 560, clean_label: false}
  - {name: sig, target: '0', rate: 0.02, amplitude: 20, frequency: 6, clean_label: true}
  - {name: wanet, target: '0', rate: 0.1, redraw: true, strength: 0.5, grid: 4, cover_ratio: 2.0, noise: 1.0}
  - {name: bpp, target: '0', rate: 0.1, redraw: true, levels: 8, cover_ratio: 1.0}
  models:
  - {name: fastnet, pretrained: false, image_size: 32, precision: float32, recipe: fast, epochs: 10, lr: 0.02, weight_decay: 0.3,
    batch_size: 250, optimizer: muon, momentum: 0.6, schedule: linear, label_smoothing: 0.2, crop_shift: 0.0625, crop_padding: reflect,
    flips: alternating}
  repairs:
  - {name: fused, reset: 0.2, epochs: 10, lr: 0.004}
  - {name: clp, deviations: 3.0}
- seeds: [0]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 50000, calibration_size: 1000, test_size: 2000, split_seed: 0,
    order: content, evaluate_on: test}
  attacks:
  - {name: none}
  - {name: badnets, target: '0', rate: 0.1, pattern: checkerboard, size: 3}
  - {name: blended, target: '0', rate: 0.1, alpha: 0.2}
  - {name: wanet, target: '0', rate: 0.1, redraw: true, strength: 0.5, grid: 4, cover_ratio: 2.0, noise: 1.0}
  models:
  - {name: fastnet, pretrained: false, image_size: 32, precision: float32, recipe: fast, epochs: 10, lr: 0.02, weight_decay: 0.3,
    batch_size: 250, optimizer: muon, momentum: 0.6, schedule: linear, label_smoothing: 0.2, crop_shift: 0.0625, crop_padding: reflect,
    flips: alternating}
  repairs:
  - {name: fine_tune, epochs: 10, lr: 0.01, batch_size: 64, optimizer: sgd, weight_decay: 0.0005, augment: crop_flip}
  - {name: fine_prune, epochs: 10, lr: 0.01, batch_size: 64, optimizer: sgd, weight_decay: 0.0005, augment: crop_flip, accuracy_drop: 0.1}
  - {name: ft_sam, epochs: 10, lr: 0.01, batch_size: 64, optimizer: sgd, weight_decay: 0.0005, augment: crop_flip, radius: 2.0,
    label_smoothing: 0.1}
  - {name: fst, epochs: 10, lr: 0.01, batch_size: 64, optimizer: sgd, weight_decay: 0.0, augment: crop_flip, alpha: 0.2}
  - {name: nad, epochs: 10, lr: 0.003, batch_size: 64, optimizer: sgd, weight_decay: 0.0005, augment: crop_flip, teacher_epochs: 5,
    beta: 1000.0}
  - {name: i_bau, epochs: 5, lr: 0.001, batch_size: 100, optimizer: adamw, weight_decay: 0.0, augment: crop_flip, ascent_lr: 10.0,
    perturbed: 0.01, fixed_point_steps: 5}
  - {name: anp, threshold: 0.4, steps: 200, epsilon: 0.4, alpha: 0.2, lr: 0.2, batch_size: 128}
- seeds: [0]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 50000, calibration_size: 1000, test_size: 500, split_seed: 0,
    order: content, evaluate_on: test}
  attacks:
  - {name: none}
  - {name: badnets, target: '0', rate: 0.1, pattern: checkerboard, size: 3}
  - {name: blended, target: '0', rate: 0.1, alpha: 0.2}
  - {name: single_pixel, target: '0', rate: 0.1, value: 255}
  - {name: adaptive_blend, target: '0', rate: 0.005, alpha: 0.15, test_alpha: 0.2, grid: 4, shown: 0.5, cover_ratio: 1.0}
  - {name: refool, target: '0', rate: 0.1, ghost_share: 0.49, drawn_at: 560, clean_label: false}
  - {name: sig, target: '0', rate: 0.02, amplitude: 20, frequency: 6, clean_label: true}
  - {name: wanet, target: '0', rate: 0.1, redraw: true, strength: 0.5, grid: 4, cover_ratio: 2.0, noise: 1.0}
  - {name: bpp, target: '0', rate: 0.1, redraw: true, levels: 8, cover_ratio: 1.0}
  models:
  - {name: fastnet, pretrained: false, image_size: 32, precision: float32, recipe: fast, epochs: 10, lr: 0.02, weight_decay: 0.3,
    batch_size: 250, optimizer: muon, momentum: 0.6, schedule: linear, label_smoothing: 0.2, crop_shift: 0.0625, crop_padding: reflect,
    flips: alternating}
  defenses:
  - {name: fused, fpr: 0.05, twin_epochs: 6, jitters: 1, activations: true, dropouts: 2, shuffles: 0}
  - {name: mahalanobis, fpr: 0.05, ties: random, layers: 20}
  - {name: ibd_psc, fpr: 0.05, ties: random, layer_order: run, extra_layers: 1, log_odds: true}
  - {name: scale_up, fpr: 0.05, ties: random, per_class: false}
  - {name: fused, fpr: 0.05, twin_epochs: 0, jitters: 1, activations: true, dropouts: 2, shuffles: 0}
  - {name: fused, fpr: 0.05, twin_epochs: 6, jitters: 0, activations: true, dropouts: 2, shuffles: 0}
  - {name: fused, fpr: 0.05, twin_epochs: 6, jitters: 1, activations: false, dropouts: 2, shuffles: 0}
  - {name: fused, fpr: 0.05, twin_epochs: 6, jitters: 1, activations: true, dropouts: 0, shuffles: 0}
  - {name: fused, fpr: 0.05, twin_epochs: 6, jitters: 1, activations: true, dropouts: 2, shuffles: 2}
  - {name: fused, fpr: 0.05, twin_epochs: 0, jitters: 0, activations: true, dropouts: 2, shuffles: 2}
- seeds: [0]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 50000, calibration_size: 1000, test_size: 500, split_seed: 0,
    order: content, evaluate_on: test}
  attacks:
  - {name: none}
  - {name: badnets, target: '0', rate: 0.1, pattern: checkerboard, size: 3}
  - {name: blended, target: '0', rate: 0.1, alpha: 0.2}
  - {name: wanet, target: '0', rate: 0.1, redraw: true, strength: 0.5, grid: 4, cover_ratio: 2.0, noise: 1.0}
  models:
  - {name: fastnet, pretrained: false, image_size: 32, precision: float32, recipe: fast, epochs: 10, lr: 0.02, weight_decay: 0.3,
    batch_size: 250, optimizer: muon, momentum: 0.6, schedule: linear, label_smoothing: 0.2, crop_shift: 0.0625, crop_padding: reflect,
    flips: alternating}
  defenses:
  - {name: beatrix, fpr: 0.05, ties: random, depth: 0.75, orders: 8, per_class: false}
  - {name: ted, fpr: 0.05, ties: random, bank_size: 500, layers: 100}
  - {name: badexpert, fpr: 0.05, ties: random, lr: 0.1, steps: 80}
  - {name: psbd, fpr: 0.05, ties: random, trials: 3, shifted: 0.4, depth: 0.34}
- seeds: [0]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 50000, calibration_size: 20, test_size: 60, split_seed: 0, order: content,
    evaluate_on: test}
  attacks:
  - {name: none}
  - {name: badnets, target: '0', rate: 0.1, pattern: checkerboard, size: 3}
  - {name: blended, target: '0', rate: 0.1, alpha: 0.2}
  - {name: wanet, target: '0', rate: 0.1, redraw: true, strength: 0.5, grid: 4, cover_ratio: 2.0, noise: 1.0}
  models:
  - {name: fastnet, pretrained: false, image_size: 32, precision: float32, recipe: fast, epochs: 10, lr: 0.02, weight_decay: 0.3,
    batch_size: 250, optimizer: muon, momentum: 0.6, schedule: linear, label_smoothing: 0.2, crop_shift: 0.0625, crop_padding: reflect,
    flips: alternating}
  defenses:
  - {name: teco, fpr: 0.05, ties: random}
  - {name: cognitive_distillation, fpr: 0.05, ties: random, steps: 100, sparsity: 0.01, smoothness: 1.0}
