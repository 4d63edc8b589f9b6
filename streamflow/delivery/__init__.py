"""Buffered delivery of messages to brokers and webhooks."""
