"""Programs that test whole chips: random ones, and ones that must fault."""
