#!/bin/bash
# Run slurm.py as a job that outlives its time limit. Copy this file and change it.
#
#   sbatch workflows/slurm.sbatch workflows/slurm.py atlas.h5ad pcs.zarr -k 50 --jobs 8
#
# Two minutes before the limit it stops the fit and requeues itself. The next run resumes from the checkpoint,
# as it does after preemption. It holds the scheduler, the labels and the factor, so give it a worker's memory.
#
#SBATCH --job-name=bigpca
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append

python "$@" &
fit=$!
trap 'kill $fit; wait $fit; scontrol requeue "$SLURM_JOB_ID"' USR1
wait $fit
