"""Sends notifications out: to a Kafka topic, and to a Slack-compatible webhook."""
