"""Language models as the Hugging Face hub has them: a config, and weights by name."""
