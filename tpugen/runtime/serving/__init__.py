"""Serves a language model: prompts come and go, while its weights and its cache stay in HBM."""
