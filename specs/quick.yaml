# The demo: a pretrained ViT-Ti on the embedded Fashion-MNIST subset, with the paper's rule beside `fused`.
#   patchsweep run quick
# Cost: 88,000 passes, a few minutes on 2 cores, and a 23 MB download of weights the first time.
datasets:
  - {name: sample, train_size: 3000, calibration_size: 300, test_size: 200}
attacks:
  - name: badnets
  - name: blended
models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, image_size: 64, epochs: 2}
defenses:
  - name: patch_processing
    grid: [4, 8]
    drop: [2, 6]
    trials: 8
    drop_percentile: [90, 95]
    shuffle_percentile: [5, 10]
  - {name: fused, fpr: [0.01, 0.05]}
