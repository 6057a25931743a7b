# Tables 3 and 4 of Doan et al. (2023): TPR and TNR of patch processing on BadNets and ReFool, in detection.parquet.
#   patchsweep run specs/paper/tables-3-4.yaml
# Cost: 90 models, 284 million training images and 121 million forward passes to score.
# It needs GPUs, downloads its data and has not been run. docs/patch-processing.md lists what the paper leaves open.
# The paper's ViT on CIFAR-10: TPR 90.08% and TNR 99.48% on BadNets, 90.00% and 83.20% on ReFool. Each half of the
# rule is also reported alone, from the same forward passes.
x-recipe: &recipe {epochs: 50, batch_size: 128, precision: bfloat16}

seeds: [0, 1, 2]
datasets: [{name: cifar10}, {name: gtsrb}, {name: tiny_imagenet}]
models:
  - {<<: *recipe, name: vit_base_patch16_224.augreg_in21k, lr: 1e-4}
  - {<<: *recipe, name: deit_base_patch16_224.fb_in1k, lr: 1e-4}
  - {<<: *recipe, name: vgg11.tv_in1k, lr: 1e-4}
  - {<<: *recipe, name: resnet18.a1_in1k, lr: 1e-3}
  - {<<: *recipe, name: resnetv2_50x1_bit.goog_in21k, lr: 1e-4}
attacks: [{name: badnets}, {name: refool}]
defenses: [{name: patch_processing}, {name: patch_drop}, {name: patch_shuffle}]
