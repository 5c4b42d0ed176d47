"""All model calls: resampling, paraphrasing and judging meaning."""
