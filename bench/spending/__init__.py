"""The workloads of money.py."""
