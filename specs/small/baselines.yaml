# `fused` without twin and jitter, and the four baselines, each beside its control. The figures are in docs/detectors.md.
#   patchsweep run specs/small/baselines.yaml
# Cost: 8 trainings and 0.9 million forward passes, most of them STRIP's.
seeds: [1]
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
defenses: [{name: fused, twin_epochs: 0, jitters: 0, shuffles: 2}, strip, scale_up, ibd_psc, mahalanobis]
