"""The demo page, the HTTP API, and their server."""
