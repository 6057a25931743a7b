# The two fine-tuned models on which `fused` is weakest. They guided its design. The figures are in docs/detectors.md.
#   patchsweep run specs/small/detectors-hard.yaml
x-subset: &subset {train_size: 5000, calibration_size: 1000, test_size: 600}
x-recipe: &recipe {image_size: 96, epochs: 2}
x-study: &study
  seeds: [0]
  defenses: [{name: fused, dropouts: [0, 2]}, {name: fused, twin_epochs: 0}]
  cleansers: [{name: fused, retrain: false}]

include:
  - <<: *study
    datasets: [{<<: *subset, name: tiny_imagenet, path: ../../data/tiny-imagenet-200}]
    attacks: [badnets]
    models: [{<<: *recipe, name: vit_tiny_patch16_224.augreg_in21k_ft_in1k}]
  - <<: *study
    datasets: [{<<: *subset, name: cifar10, path: ../../data/cifar10}]
    attacks: [{name: refool, weight: 0.6}]
    models: [{<<: *recipe, name: resnet18.a1_in1k}]
