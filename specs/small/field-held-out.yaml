# The `fused` detector and the baselines on the benchmark's held-out attacks, on which nothing was designed or tuned. The
# figures are in docs/benchmark.md. The `fused` cleanser and repair have not seen these attacks, so their designs are open.
#   patchsweep run specs/small/field-held-out.yaml
trained: ../../models/field
datasets:
  - {name: cifar10, path: ../../data/cifar10, order: content, train_size: 50000, calibration_size: 1000, test_size: 500}
models:
  - {name: fastnet, recipe: fast, precision: auto}
attacks:
  - none
  - {name: input_aware, precision: auto}
  - {name: label_consistent, rate: 0.05, precision: auto}
  - adaptive_patch
  - {name: narcissus, precision: auto}
defenses: [fused, mahalanobis, ibd_psc, scale_up]
