# Ray's cluster launcher on machines that you can reach by SSH. Fill in the addresses and the user, and from the
# root of a checkout:
#   ray up specs/cluster/cluster.yaml
#   ray submit specs/cluster/cluster.yaml specs/cluster/run_spec.py specs/full.yaml -- --results s3://BUCKET/PREFIX
# For a cloud, take `provider` and `available_node_types` from Ray's examples and keep the rest.
cluster_name: patchsweep
provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS]
auth:
  ssh_user: USER
file_mounts:
  ~/patchsweep: .
rsync_exclude: [.git, .venv, /results, /data, __pycache__]
setup_commands:
  - python -m pip install --editable ~/patchsweep
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
