"""The APIs of the tools that hold a team's traces: one file for each."""
