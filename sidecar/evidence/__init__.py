"""Gathers samples and votes from models, for the answers that have a job."""
