# Certified detection of a 2% patch on an ImageNette subset, by window masks and by pixel masks.
#   patchsweep run specs/small/certified-imagenette.yaml
# The figures are in docs/certified.md.
x-data: &data
  {name: imagenette, path: ../../data/imagenette2-160, train_size: 2500, calibration_size: 10, test_size: 990}
x-vit: &vit {name: vit_small_patch16_224.augreg_in21k_ft_in1k, epochs: 1, lr: 5e-5, batch_size: 16, precision: bfloat16}
x-tau: &tau [0, 0.5, 0.6, 0.7, 0.8]

include:
  - seeds: [1]
    datasets: [*data]
    models: [{<<: *vit, group_cols: 2, masked_window: 2, window_loss: worst}]
    defenses: [{name: patchguard_pp, patch_size: [32, 64], tau: *tau}]
  - seeds: [1]
    datasets: [*data]
    models: [{<<: *vit, image_size: 160, cutout: 50}]
    defenses: [{name: minority_reports, patch_size: 23, masks: 5, tau: *tau}]
