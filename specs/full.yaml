# Every experiment of both papers, at their scale. The included specs share their models, so each is trained once.
#   patchsweep plan specs/full.yaml
#   patchsweep run specs/full.yaml
# Cost: 228 models and 72 retrainings, 940 million training images and 597 million forward passes to score.
# It needs GPUs and has not been run. The data sets download, except ImageNet: give its `path` in
# paper/patchguard-table1.yaml, or add `exclude: [{dataset: imagenet}]` here.
include:
  - paper/tables-1-2.yaml
  - paper/figures-2-3.yaml
  - paper/figures-4-5.yaml
  - paper/tables-3-4.yaml
  - paper/table-5.yaml
  - paper/patchguard-table1.yaml
