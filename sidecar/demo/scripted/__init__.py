"""Two example apps with no logprobs and plain tools, whose replies are scripted."""
