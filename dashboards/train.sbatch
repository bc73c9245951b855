#!/bin/bash
# Trains under APEX on several nodes:  sbatch dashboards/train.sbatch train.py [ARGS]
#
# NOT RUN ON A SLURM CLUSTER. The tests run it on one machine, on the simulator, with stand-ins
# for srun and scontrol.
#
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
set -euo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# One `apex run` on each node follows all that node's ranks. Metrics have no authentication, so
# they stay on loopback until you export METRICS_HOST=0.0.0.0 for Prometheus.
srun apex run --record "recordings/%j" \
    --metrics-host "${METRICS_HOST:-127.0.0.1}" --metrics-port "${METRICS_PORT:-9739}" -- \
    torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "$SLURM_GPUS_ON_NODE" \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" \
    --rdzv-endpoint "$first_node:${RENDEZVOUS_PORT:-29400}" "$@"

apex report "recordings/$SLURM_JOB_ID"
