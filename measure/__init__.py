"""Run text through a model: importance matrices, reference logits and KL divergence."""
