# The patch attack against all three certified defences, on the models of certified-cifar10 and certified-imagenette.
#   patchsweep run specs/small/certified-attack.yaml
# The figures are in docs/certified.md.
x-attack: &attack {attack_steps: 20, attack_locations: 2}

include:
  - seeds: [1]
    datasets:
      - {name: cifar10, path: ../../data/cifar10, train_size: 20000, calibration_size: 10, test_size: 40}
    models:
      - {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, image_size: 128, epochs: 1, cutout: 38, precision: bfloat16}
    defenses:
      - {<<: *attack, name: minority_reports, patch_size: 20, masks: 4, tau: [0, 0.8]}
      - {<<: *attack, name: patchcleanser, patch_size: 20, masks: 4}
  - seeds: [1]
    datasets:
      - {name: imagenette, path: ../../data/imagenette2-160, train_size: 2500, calibration_size: 10, test_size: 20}
    models:
      - name: vit_small_patch16_224.augreg_in21k_ft_in1k
        epochs: 1
        lr: 5e-5
        batch_size: 16
        precision: bfloat16
        group_cols: 2
        masked_window: 2
        window_loss: worst
    defenses:
      - {<<: *attack, name: patchguard_pp, patch_size: 32, tau: [0, 0.8]}
