"""Arranges a conversation, and the answer under review in it, for its page."""
