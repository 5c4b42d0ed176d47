"""Background loops: resampling, refitting, notifying and sweeping."""
