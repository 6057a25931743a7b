# The CIFAR-10 defences that PatchGuard++ compares itself with, trained from scratch at 32 px against a 5x5 patch. The
# schedules are untuned, and it has not been run. docs/certified.md has the published figures.
#   patchsweep run specs/small/patch-baselines.yaml
x-cifar10: &cifar10
  datasets: [{name: cifar10, path: ../../data/cifar10, test_size: 1000}]
include:
  - <<: *cifar10
    models: [{name: fastnet, recipe: fast, band: 4, epochs: 30, label_smoothing: 0, precision: auto}]
    defenses:
      - {name: derandomized_smoothing, patch_size: 5, certificate: [margin, windows]}
      - {name: patchguard, patch_size: 5, band: 4}
  - <<: *cifar10
    models: [{name: local_cnn, vote_margin: 0.5, epochs: 16, batch_size: 96, lr: 0.003, augment: crop_flip, precision: auto}]
    defenses: [{name: bagcert, patch_size: 5}]
  - <<: *cifar10
    models: [{name: local_cnn, masked_window: 11, epochs: 16, batch_size: 96, lr: 0.003, augment: crop_flip, precision: auto}]
    defenses: [{name: [patchguard, clipped_bagnet, patchguard_pp], patch_size: 5}]
  - <<: *cifar10
    models: [{name: interval_cnn, interval_patch: 5, epochs: 60, batch_size: 256, weight_decay: 0, augment: crop_flip}]
    defenses: [{name: interval_bounds, patch_size: 5}]
