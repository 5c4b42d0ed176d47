"""A tool's uncertainty, H(z|a), read from its ordinary output."""
