"""The study's data sets: manifests, downloads and a loader for each kind."""
