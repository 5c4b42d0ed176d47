"""The ingest role: Kafka to the database."""
