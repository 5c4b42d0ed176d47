"""Links an answer to the other turns of its conversation."""
