"""Traces and reports of simulated runs, and estimates of runs that are too big to simulate."""
