"""`sidecar import`: stores past traces under their own times, from files or a platform's API."""
