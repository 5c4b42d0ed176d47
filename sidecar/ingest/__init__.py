"""Takes in traces, records and feedback, from Kafka, HTTP and files."""
