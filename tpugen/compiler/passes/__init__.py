"""Each pass makes a new graph from an old one."""
