name: certified-attack
include:
- seeds: [1]
  datasets:
  - {name: cifar10, path: ../../../data/cifar10, train_size: 20000, calibration_size: 10, test_size: 40, split_seed: 0, evaluate_on: test}
  attacks:
  - {name: none}
  models:
  - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 128, epochs: 1, lr: 0.0002, weight_decay: 0.05,
    batch_size: 32, augment: none, precision: bfloat16, cutout: 38, cutouts: 2}
  defenses:
  - name: minority_reports
    patch_size: 20
    attack_steps: 20
    attack_locations: 2
    masks: 4
    tau: [0.0, 0.8]
  - {name: patchcleanser, patch_size: 20, attack_steps: 20, attack_locations: 2, masks: 4}
- seeds: [1]
  datasets:
  - {name: imagenette, path: ../../../data/imagenette2-160, train_size: 2500, calibration_size: 10, test_size: 20, split_seed: 0,
    evaluate_on: test}
  attacks:
  - {name: none}
  models:
  - {name: vit_small_patch16_224.augreg_in21k_ft_in1k, pretrained: true, image_size: 224, epochs: 1, lr: 5.0e-05, weight_decay: 0.05,
    batch_size: 16, augment: none, precision: bfloat16, group_cols: 2, masked_window: 2, window_loss: worst}
  defenses:
  - name: patchguard_pp
    patch_size: 32
    attack_steps: 20
    attack_locations: 2
    tau: [0.0, 0.8]
