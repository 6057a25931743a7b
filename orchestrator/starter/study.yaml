# yaml-language-server: $schema=spec.schema.json
#
# A study that runs as it is, with no download:
#   patchsweep plan study.yaml
#   patchsweep run study.yaml
#   patchsweep table results/study --values tpr,tnr
# `patchsweep list` shows every component and option. A list in place of a value is a sweep.

# Your own components. After adding one, `patchsweep schema study.yaml -o spec.schema.json` tells your editor.
plugins: [methods.py]

# Each seed draws the poison, the training and the trials afresh. Use three or more for a paper.
seeds: [0]

# `sample` is a small part of Fashion-MNIST. For your own images, write {name: folder, path: my_images}.
# Defences get the calibration images, and are judged on the test images.
datasets:
  - {name: sample, train_size: 1000, calibration_size: 200, test_size: 200}

# `none` is the control: it shows what a detector flags in a model that has no backdoor.
attacks:
  - none
  - {name: badnets, size: 6}
  - {name: frame, width: 2}

# Any timm classifier will do too, such as {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, image_size: 64}.
models:
  - {name: resnet20, epochs: 4, lr: 0.005}

# `cleansers`, `repairs` and `audits` are listed in the same way.
defenses:
  - {name: noise_sensitivity, deviation: [0.05, 0.2]}
  - {name: mahalanobis, fpr: 0.05}
