"""Region features: the cache of a frozen backbone, and the files of outside detectors."""
