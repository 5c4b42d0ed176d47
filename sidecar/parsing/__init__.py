"""Turns untrusted bytes and text into values."""
