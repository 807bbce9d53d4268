# Workers as PBS jobs, which are submitted and cancelled as the work demands.
#
#   sweep run demo --cluster pbs.yaml --store /scratch/demo.zarr --detach
#
# Run it where `qsub` works. The nodes must see your home folder and the store.
kind: pbs

workers: 8              # in each job; a core each
memory: 2GB             # for each worker
walltime: "01:00:00"    # workers retire shortly before it, and new jobs take their place
max_jobs: 10
# min_jobs: 0           # kept even while there is no work

# queue: workq
# account: my-lab

# Further lines for the job's header, each after #PBS.
# directives: ["-l place=free"]

# Lines of the usual header to leave out, if your site refuses them.
# skip_directives: ["-l select"]

# Shell lines to run in each job first. Keep secrets out of them.
# setup:
#   - module load python

# A Python with rfsweep on the nodes. By default, the same path as here.
# python: ~/venvs/rfsweep/bin/python

# Where the scheduler listens. By default, at its machine's name.
# interface: ib0
