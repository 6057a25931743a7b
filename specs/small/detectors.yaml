# `fused` without twin and jitter, and its ablation, against every attack. The figures are in docs/detectors.md.
#   patchsweep run specs/small/detectors.yaml
# Cost: 0.3 million forward passes, on the models of attacks.yaml.
seeds: [1, 2, 3]
datasets:
  - {name: cifar10, path: ../../data/cifar10, train_size: 5000, calibration_size: 400, test_size: 200, split_seed: 1}
models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, image_size: 96, epochs: 2, precision: bfloat16}
attacks:
  - {name: none}
  - {name: badnets}
  - {name: single_pixel}
  - {name: blended}
  - {name: sig, rate: 0.05, test_amplitude: 60}
  - {name: refool, weight: 0.6}
  - {name: wanet, strength: 4, grid: 16, noise: 4}
  - {name: adaptive_blend, rate: 0.03}
defenses:
  - {name: fused, twin_epochs: 0, jitters: 0, dropouts: [0, 2], shuffles: [0, 2]}
  - {name: fused, twin_epochs: 0, jitters: 0, shuffles: 2, activations: false}
