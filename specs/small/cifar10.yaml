# Both basic attacks on a CIFAR-10 subset, with ViT-Ti at 128 px.
#   patchsweep run specs/small/cifar10.yaml
# Needs CIFAR-10 in data/cifar10. Cost: 30,000 training passes and 4,000 forward passes.
seeds: [1]
datasets:
  - {name: cifar10, path: ../../data/cifar10, train_size: 5000, calibration_size: 200, test_size: 1000, split_seed: 1}
attacks:
  - name: badnets
  - name: blended
models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, image_size: 128, epochs: 3, precision: bfloat16}
