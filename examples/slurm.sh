#!/bin/bash
# Link a stack on 64 Dask workers: sbatch examples/slurm.sh /data/masks /data/linked
# This has not been run. Anyone who can reach the scheduler can run code on it, so use a private network.
#SBATCH --ntasks=64 --cpus-per-task=1 --mem-per-cpu=4G
address=tcp://$(hostname):8786
dask scheduler --port 8786 --no-dashboard &
srun --overlap dask worker "$address" --nthreads 1 --no-dashboard --death-timeout 120 &
sleep 30
cellweave sections "$1" -o "$2" --scheduler "$address"
