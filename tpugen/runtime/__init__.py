"""Runs programs: the Device, and the back ends behind it."""
