"""What a host of the user's own needs: a bundle, and the C driver that runs it."""
