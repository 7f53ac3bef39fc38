"""Golden NumPy models. They share no arithmetic with the RTL."""
