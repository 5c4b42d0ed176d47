"""Each service's past runs and usual signals, in memory and shared through the database."""
