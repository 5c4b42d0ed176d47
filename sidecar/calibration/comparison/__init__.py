"""Whether some answers of a service are worse than others: by labels, or else by signals."""
