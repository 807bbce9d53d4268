# A Dask scheduler that is already running.
#
#   sweep run demo --cluster existing.yaml --store s3://BUCKET/demo.zarr
#
# Its scheduler and workers need the same rfsweep as this machine, and must see the store.
# Without TLS no profile is needed: --cluster tcp://HOST:8786.
kind: existing
address: tls://127.0.0.1:8786

# A PEM file, such as `sweep cluster certificate` writes. Paths are relative to this profile.
certificate: cluster.pem

# Only if the private key and the certificate authority are in files of their own.
# key: client.key
# authority: ca.pem

# The link to print, if the dashboard is reached through a tunnel or a published port. For a
# scheduler from `sweep cluster scheduler`, the dashboard's secret is added to this link.
# dashboard: http://127.0.0.1:8787/status
