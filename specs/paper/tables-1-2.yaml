# Tables 1 and 2 of Doan et al. (2023): clean accuracy and ASR under BadNets and WaNet, in models.parquet.
#   patchsweep run specs/paper/tables-1-2.yaml
# Cost: 225 models, 710 million training images and 4 million forward passes to score.
# It needs GPUs, downloads its data and has not been run. docs/patch-processing.md lists what the paper leaves open.
# The paper's text also speaks of unpoisoned models, SinglePixel and ReFool, so they are here. Its ViT on CIFAR-10:
# 98.93% clean and 98.47% ASR under BadNets, 97.88% and 99.98% under WaNet.
x-recipe: &recipe {epochs: 50, batch_size: 128, precision: bfloat16}

seeds: [0, 1, 2]
datasets: [{name: cifar10}, {name: gtsrb}, {name: tiny_imagenet}]
models:
  - {<<: *recipe, name: vit_base_patch16_224.augreg_in21k, lr: 1e-4}
  - {<<: *recipe, name: deit_base_patch16_224.fb_in1k, lr: 1e-4}
  - {<<: *recipe, name: vgg11.tv_in1k, lr: 1e-4}
  - {<<: *recipe, name: resnet18.a1_in1k, lr: 1e-3}
  - {<<: *recipe, name: resnetv2_50x1_bit.goog_in21k, lr: 1e-4}
attacks: [{name: none}, {name: badnets}, {name: wanet}, {name: single_pixel}, {name: refool}]
