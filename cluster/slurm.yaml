# Workers as SLURM jobs, which are submitted and cancelled as the work demands.
#
#   sweep run demo --cluster slurm.yaml --store /scratch/demo.zarr --detach
#
# Run it where `sbatch` works. The nodes must see your home folder and the store.
kind: slurm

workers: 8              # in each job; a core each
memory: 2GB             # for each worker
walltime: "01:00:00"    # workers retire shortly before it, and new jobs take their place
max_jobs: 10
# min_jobs: 0           # kept even while there is no work

# queue: compute        # the partition
# account: my-lab

# If the login node ends long processes, make the scheduler a job too. A sweep that takes longer
# than this continues in a new job.
# scheduler_walltime: "12:00:00"

# The scheduler's job takes `directives` without their GPUs, cores and memory, and then these.
# scheduler_directives: ["--partition=cpu"]

# Further lines for the job's header, each after #SBATCH. `--clusters` may name one cluster.
# If you give `--mem-per-cpu` or `--mem-per-gpu` here, the job does not ask for `--mem`.
# directives: ["--qos=normal"]

# Lines of the usual header to leave out, if your site refuses them.
# skip_directives: ["--mem"]

# Shell lines to run in each job first. Keep secrets out of them.
# setup:
#   - module load python

# A Python with rfsweep on the nodes. By default, the same path as here.
# python: ~/venvs/rfsweep/bin/python

# Where the scheduler listens. By default, at its machine's name.
# interface: ib0
