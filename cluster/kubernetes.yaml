# Pods on Kubernetes, through Dask's operator.
#
#   sweep run demo --cluster kubernetes.yaml --store s3://BUCKET/demo.zarr
#
# It needs `kubectl` here, and the operator (https://kubernetes.dask.org) in the cluster.
kind: kubernetes

# Built from the Dockerfile that `sweep init Dockerfile` writes, with this machine's versions.
image: registry.example/rfsweep:0.3.0

workers: 16     # pods, of one core each
memory: 2GB     # for each worker

# namespace: default
# context: my-cluster

# How pods get to the store: a Secret of yours that holds AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY
# and perhaps AWS_ENDPOINT_URL, or a service account that has the right.
# secret: s3-credentials
# service_account: rfsweep
