"""Cluster profiles and deployment files, installed as `sweep.profiles`."""
