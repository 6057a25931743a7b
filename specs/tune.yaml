# Search the learning rate, the grid and the drop count for the paper's rule, on the embedded data set.
#   patchsweep tune tune
# Cost: at most 9 trainings of one epoch and 3 or 4 of three, on 2,000 images of 64 px.
name: tuned
datasets:
  - {name: sample, train_size: 2000, calibration_size: 150, test_size: 150}
attacks:
  - name: badnets
models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, image_size: 64, epochs: 3}
defenses:
  - {name: patch_processing, grid: [4, 8], drop: [2, 6], trials: 8}
tune:
  metric: auroc
  samples: 9
  rungs: 2
  ranges:
    model_lr: {low: 5e-5, high: 1e-3, log: true}
