# This machine: a scheduler and worker processes, on loopback and under TLS.
#
#   sweep run demo --cluster local.yaml
#   sweep cluster up local.yaml      keeps it, which saves the start of each later run
kind: local

# By default one for each core, or fewer if a worker would get less than 1.5 GB.
# workers: 4

# For each worker. By default they share the machine's memory equally.
# memory: 4GB
