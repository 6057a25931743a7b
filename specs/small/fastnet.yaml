# `recipe: fast` in bfloat16: on all of CIFAR-10 with the wider network too, and on GTSRB. It has not been run.
#   patchsweep run specs/small/fastnet.yaml
x-fast: &fast {name: fastnet, recipe: fast, precision: bfloat16}
resources: {train: {cpus: 1}}
include:
  - datasets: [{name: cifar10, path: ../../data/cifar10, order: content, train_size: 50000, calibration_size: 1000}]
    models: [*fast, {<<: *fast, name: fastnet_wide, epochs: 20}]
  - datasets: [{name: gtsrb, path: ../../data/gtsrb}]
    models: [{<<: *fast, epochs: [10, 30]}]
