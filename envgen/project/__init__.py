"""`environments/<name>/` on disk: the request and the build folders."""
