"""Use cases: one path for Kafka, HTTP and files."""
