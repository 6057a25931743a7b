# `fused`, and the field's defences at the settings that field-tuning.yaml chose, on the benchmark's models that come
# with a clone. The figures are in docs/benchmark.md.
#   patchsweep run specs/small/field-defences.yaml
x-cifar10: &cifar10 {name: cifar10, path: ../../data/cifar10, order: content, train_size: 50000}
x-all: &all
  trained: ../../models/field
  models: [{name: fastnet, recipe: fast, precision: auto}]
  attacks:
    - {name: [none, badnets, blended, single_pixel, adaptive_blend, refool, sig]}
    - {name: wanet, redraw: true}
    - {name: bpp, rate: 0.1}
x-some: &some
  <<: *all
  attacks: [none, badnets, blended, {name: wanet, redraw: true}]
x-short: &short {epochs: 10, batch_size: 64}
include:
  - <<: *all
    attacks:
      - {name: [none, badnets, single_pixel, adaptive_blend, refool]}
      - {name: wanet, redraw: true}
      - {name: bpp, rate: 0.1}
    datasets: &whole [{<<: *cifar10, calibration_size: 1000}]
    cleansers:
      - {name: fused, retrain: false}
      - &published {name: [spectral_signatures, statistical_contamination], retrain: false}
      - &spectre {name: spectre, expected_rate: 0.05, retrain: false}
      - &clustering {name: activation_clustering, silhouette: [null, 0.2], retrain: false}
  - <<: *some
    datasets: *whole
    cleansers: [*published, *spectre, *clustering]
    audits:
      - {name: neural_cleanse, rounds: 20, patience: 2, cost: 0.01}
      - {name: mm_bd, starts: 10, steps: 100}
  - <<: *all
    datasets: &repaired [{<<: *cifar10, calibration_size: 1000, test_size: 2000}]
    repairs: [fused, {name: clp, deviations: 3.0}]
  - <<: *some
    datasets: *repaired
    repairs:
      - {<<: *short, name: [fine_tune, fine_prune, ft_sam, fst], lr: 0.01}
      - {<<: *short, name: nad, teacher_epochs: 5, lr: 0.003}
      - {name: i_bau, lr: 0.001}
      - {name: anp, steps: 200, threshold: 0.4}
  - <<: *all
    datasets: &scanned [{<<: *cifar10, calibration_size: 1000, test_size: 500}]
    defenses:
      - {name: [fused, mahalanobis, ibd_psc, scale_up]}
      # The ablation.
      - {name: fused, twin_epochs: 0}
      - {name: fused, jitters: 0}
      - {name: fused, activations: false}
      - {name: fused, dropouts: 0}
      - {name: fused, shuffles: 2}
      - {name: fused, twin_epochs: 0, jitters: 0, shuffles: 2}
  - <<: *some
    datasets: *scanned
    defenses: [beatrix, ted, {name: badexpert, steps: 80}, {name: psbd, shifted: 0.4, depth: 0.34}]
  - <<: *some
    datasets: [{<<: *cifar10, calibration_size: 20, test_size: 60}]
    defenses: [teco, {name: cognitive_distillation, smoothness: 1}]
