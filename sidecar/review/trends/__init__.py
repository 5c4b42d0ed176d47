"""Whether a service is getting worse, and what goes wrong most."""
