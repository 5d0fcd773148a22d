# The profile for `--profile slurm`. docs/cluster.md says what to change for your cluster.
executor: slurm
jobs: 100
# Downloads and small summaries run where Snakemake does, which is usually a shared login node.
local-cores: 4
# Memory and time grow with each attempt, and a job resumes from its cached folds and checkpoints.
retries: 2
slurm-requeue: true
keep-going: true
latency-wait: 60

default-resources:
  mem_mb: 2000
  # slurm_account: my_project
  # slurm_partition: cpu

# A second core prefetches batches for the GPU. Without GPUs, remove this line.
set-threads: {train_network: 2, refit_network: 2, permute_on_gpu: 2}

set-resources:
  train_network: &gpu
    gpu: 1 # sbatch --gpus=1
    # For sbatch --gres, set `gpu: 0` above and add:
    # gres: "gpu:1"
    # slurm_partition: gpu
  refit_network: *gpu
  permute_on_gpu: *gpu
