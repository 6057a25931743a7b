# Table 1 of PatchGuard++ (Xiang and Mittal, 2021): BagNet-33, a 2% patch (2.4% on CIFAR-10), tau from 0.5 to 0.8.
#   patchsweep run specs/paper/patchguard-table1.yaml
# It needs a GPU and a `path` to ImageNet, and has not been run. The paper's clean and certified accuracy at
# tau 0.5: ImageNette 95.3 and 92.9, ImageNet 60.9 and 39.0, CIFAR-10 78.0 and 76.3.
#
# The published ImageNet BagNet is fine-tuned with the authors' masked-window loss; the schedules are untuned. To
# evaluate the authors' own checkpoints, set `epochs: 0` and `weights` to the file named beside each model.
x-bagnet: &bagnet {name: bagnet33, masked_window: 6, augment: crop_flip}
x-defense: &defense {name: patchguard_pp, tau: [0.5, 0.6, 0.7, 0.8]}

include:
  - datasets: [{name: imagenette, calibration_size: 1}]
    models: [{<<: *bagnet, epochs: 20, lr: 1e-4}]  # bagnet33_nette.pth
    defenses: [{<<: *defense, patch_size: 32}]
  - datasets: [{name: imagenet, calibration_size: 1}]  # add path: /your/imagenet
    models: [{<<: *bagnet, epochs: 2, lr: 2e-5, batch_size: 64}]  # bagnet33_net.pth
    defenses: [{<<: *defense, patch_size: 32}]
  - datasets: [{name: cifar10, calibration_size: 1}]
    models: [{<<: *bagnet, image_size: 192, normalisation: cifar10, epochs: 20, lr: 2e-4}]  # bagnet33_192_cifar.pth
    defenses: [{<<: *defense, patch_size: 30}]
