# The field's benchmark on a laptop: seventeen attacks at their authors' strength, and the unpoisoned control, on
# fastnet and all of CIFAR-10. The figures are in docs/benchmark.md.
#   patchsweep run specs/small/field.yaml
# It trains the models that `trained` lacks; `patchsweep ship` adds them there. In all it has 19 trainings and 6 learnt
# triggers, of which narcissus, trojan_nn and lira are not shipped.
#
# Held out: label_consistent, narcissus, issba, input_aware and adaptive_patch. Design and tune no defence on them.
trained: ../../models/field
seeds: [0]
datasets:
  - {name: cifar10, path: ../../data/cifar10, order: content, train_size: 50000, calibration_size: 1000}
models:
  - {name: fastnet, recipe: fast, precision: auto}
attacks:
  - none
  - badnets
  - single_pixel
  - blended
  - sig
  - refool
  - {name: wanet, redraw: true}
  - adaptive_blend
  - {name: bpp, rate: 0.1}
  - ftrojan
  - tact
  - {name: trojan_nn, precision: auto}
  - {name: lira, precision: auto}
  - {name: label_consistent, rate: 0.05, precision: auto}
  - {name: narcissus, precision: auto}
  - issba
  - {name: input_aware, precision: auto}
  - adaptive_patch
