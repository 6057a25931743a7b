# `fused` beside the paper's rule and four baselines, against every attack, and the two cleansers, at the paper's scale.
#   patchsweep run detectors
# Cost: 144 models and 54 retrainings, at most 624 million training images, and 517 million forward passes to score.
# It needs GPUs, downloads its data and has not been run.
x-study: &study
  seeds: [0, 1, 2]
  datasets: [cifar10, gtsrb, tiny_imagenet]
  models:
    - {name: vit_base_patch16_224.augreg_in21k, epochs: 50, batch_size: 128, precision: bfloat16, lr: 1e-4}
    - {name: resnet18.a1_in1k, epochs: 50, batch_size: 128, precision: bfloat16, lr: 1e-3}

include:
  - <<: *study
    attacks: [none, badnets, single_pixel, blended, {name: sig, rate: 0.1, clean_label: false}, refool, wanet, adaptive_blend]
    defenses:
      - {name: [fused, strip, scale_up, ibd_psc, mahalanobis], fpr: [0.01, 0.05]}
      - {name: patch_processing}
  - <<: *study
    attacks: [none, badnets, blended]
    cleansers: [fused]
