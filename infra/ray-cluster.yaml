cluster_name: mmflow
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

# Given no security group, the launcher makes one that admits only SSH and the cluster's own nodes.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # stopped nodes' disks are billed

auth:
  ssh_user: ubuntu

initialization_commands:
  - >-
    aws ecr get-login-password --region us-west-2 |
    docker login --username AWS --password-stdin REPLACE_REGISTRY

docker:
  image: REPLACE_REGISTRY/mmflow:cuda
  container_name: mmflow
  run_options:
    - --ulimit nofile=65536:65536
    - --env AWS_REGION=us-west-2
    - --env RAY_AUTH_MODE=token  # for `ray attach` and `ray exec`

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # its cores are the driver's
    node_config:
      InstanceType: m6i.xlarge
      # Ray's default role would reach every bucket in the account.
      IamInstanceProfile: {Name: mmflow-head}
      ImageId: &ami REPLACE_AMI
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk  # room for the image and every shard
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}

  cpu:
    min_workers: 1
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: mmflow-worker}
      ImageId: *ami
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    docker:
      worker_run_options: [--gpus all]
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: mmflow-worker}
      ImageId: *ami
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

# The defaults would install packages that the image has pinned.
setup_commands: []
head_setup_commands: []

# `ray up` runs these again on a live cluster, hence `ray stop`. The dashboard stays on loopback,
# where `ray dashboard` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    if [ -f ~/mlflow.env ]; then set -a; . ~/mlflow.env; set +a; fi;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
