"""The checks of `sidecar doctor`. None of them changes what it looks at."""
