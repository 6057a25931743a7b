# Every experiment of both papers, and the comparison of detectors. The specs share their models: each is trained once.
#   patchsweep plan specs/full.yaml
#   patchsweep run specs/full.yaml
# Cost: 282 models and 126 retrainings, at most 1,281 million training images, and 1,063 million forward passes to score.
# It needs GPUs and has not been run. The data sets download, except ImageNet: give its `path` in
# paper/patchguard-table1.yaml, or add `exclude: [{dataset: imagenet}]` here.
include:
  - paper/tables-1-2.yaml
  - paper/figures-2-3.yaml
  - paper/figures-4-5.yaml
  - paper/tables-3-4.yaml
  - paper/table-5.yaml
  - paper/patchguard-table1.yaml
  - detectors.yaml
