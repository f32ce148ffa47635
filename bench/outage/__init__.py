"""The workloads of outages.py."""
