# Certified detection of a 2.4% patch on a CIFAR-10 subset.
#   patchsweep run specs/small/certified-cifar10.yaml
# The figures are in docs/certified.md.
seeds: [1]
datasets:
  - {name: cifar10, path: ../../data/cifar10, train_size: 20000, calibration_size: 10, test_size: 1000}
models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, image_size: 128, epochs: 1, cutout: 38, precision: bfloat16}
  - name: vit_small_patch16_224.augreg_in21k_ft_in1k
    image_size: 128
    epochs: 1
    lr: 1e-4
    cutout: 38
    cutouts: 1
    precision: bfloat16
defenses:
  - {name: minority_reports, patch_size: 20, tau: [0, 0.5, 0.6, 0.7, 0.8]}
