"""The review queue, files of labels, export, and learning from labels."""
