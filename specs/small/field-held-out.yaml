# The `fused` detector and three baselines on the benchmark's held-out attacks, on which nothing was designed or tuned. The
# figures are in docs/benchmark.md. The `fused` cleanser and repair have not seen these attacks, so their designs are open.
#   patchsweep run specs/small/field-held-out.yaml
x-cifar10: &cifar10 {name: cifar10, path: ../../data/cifar10, order: content, train_size: 50000, calibration_size: 1000}
x-models: &models
  trained: ../../models/field
  models: [{name: fastnet, recipe: fast, precision: auto}]
  attacks:
    - none
    - {name: label_consistent, rate: 0.05, precision: auto}
    - issba
    - {name: input_aware, precision: auto}
    - adaptive_patch
include:
  - {<<: *models, datasets: [*cifar10]}
  - {<<: *models, datasets: [{<<: *cifar10, test_size: 500}], defenses: [fused, mahalanobis, ibd_psc, scale_up]}
  # These two are not held out, and only their models are measured.
  - {<<: *models, datasets: [*cifar10], attacks: [none, tact, ftrojan]}
