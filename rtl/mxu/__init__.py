"""The systolic MXU, and the engines that feed and drain it."""
