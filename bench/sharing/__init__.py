"""The workloads of callers.py."""
