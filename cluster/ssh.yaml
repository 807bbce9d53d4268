# A lab's machines over SSH, with the scheduler on this one.
#
#   sweep run demo --cluster ssh.yaml --store /shared/demo.zarr
#
# `ssh HOST` must work without a prompt, and the hosts must be able to connect back to this
# machine. All traffic between them is under TLS, with a key that is made for each cluster.
kind: ssh

# As you would give them to ssh: NAME, USER@NAME, or an alias from ~/.ssh/config.
hosts: [first.example, second.example]

workers: 4      # on each host; one for each core
memory: 2GB     # for each worker

# A Python with rfsweep on the hosts. By default, the same path as here.
# python: ~/venvs/rfsweep/bin/python

# Shell lines to run on each host first. Keep secrets out of them.
# setup:
#   - export AWS_PROFILE=lab

# Each is given to ssh with -o.
# ssh_options: [Port=2222, IdentityFile=~/.ssh/lab]

# Where the scheduler listens. By default, the interface that leads to the hosts.
# interface: eth0
