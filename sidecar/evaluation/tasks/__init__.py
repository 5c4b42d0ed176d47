"""The tasks: each has public data, a real tool and a known answer."""
