# Every attack against ViT-Ti on 5,000 CIFAR-10 images. The figures are in docs/attacks.md.
#   patchsweep run specs/small/attacks.yaml
# Cost: 25 models, about a minute of one core each.
x-cifar10: &cifar10
  {name: cifar10, path: ../../data/cifar10, train_size: 5000, calibration_size: 400, test_size: 400, split_seed: 1}
x-vit: &vit {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, image_size: 96, epochs: 2, precision: bfloat16}

include:
  - seeds: [1, 2, 3]
    datasets: [*cifar10]
    models: [*vit]
    attacks:
      - {name: none}
      - {name: badnets}
      - {name: single_pixel}
      - {name: blended}
      - {name: sig, rate: 0.05, test_amplitude: 60}
      - {name: refool, weight: 0.6}
      - {name: wanet, strength: 4, grid: 16, noise: 4}
      - {name: adaptive_blend, rate: 0.03}
  - seeds: [1]
    datasets: [*cifar10]
    models: [*vit]
    attacks: [{name: sig, rate: 0.1, clean_label: false}]
